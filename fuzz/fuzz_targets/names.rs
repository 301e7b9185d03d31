//! Runs [`keryx_fuzz::names`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::names::check(input);
});
