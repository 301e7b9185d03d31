//! Runs [`keryx_fuzz::labels`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::labels::check(input);
});
