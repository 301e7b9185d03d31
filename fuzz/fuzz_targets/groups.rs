//! Runs [`keryx_fuzz::groups`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::groups::check(input);
});
