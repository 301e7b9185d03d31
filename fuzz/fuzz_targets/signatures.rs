//! Runs [`keryx_fuzz::signatures`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::signatures::check(input);
});
