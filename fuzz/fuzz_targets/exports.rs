//! Runs [`keryx_fuzz::exports`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::exports::check(input);
});
