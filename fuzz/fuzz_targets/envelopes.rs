//! Runs [`keryx_fuzz::envelopes`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = keryx_fuzz::envelopes::check(input));
