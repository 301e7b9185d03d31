//! Runs [`keryx_fuzz::records`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::records::check(input);
});
