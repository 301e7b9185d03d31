//! Runs [`keryx_fuzz::envelopes`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::envelopes::check(input);
});
