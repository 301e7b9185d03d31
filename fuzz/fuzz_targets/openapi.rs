//! Runs [`keryx_fuzz::openapi`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::openapi::check(input);
});
