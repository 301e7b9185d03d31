//! Runs [`keryx_fuzz::signatures`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = keryx_fuzz::signatures::check(input));
