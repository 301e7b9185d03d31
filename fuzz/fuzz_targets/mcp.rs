//! Runs [`keryx_fuzz::mcp`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::mcp::check(input);
});
