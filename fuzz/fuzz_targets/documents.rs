//! Runs [`keryx_fuzz::documents`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::documents::check(input);
});
