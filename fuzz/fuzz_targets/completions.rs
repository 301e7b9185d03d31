//! Runs [`keryx_fuzz::completions`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::completions::check(input);
});
