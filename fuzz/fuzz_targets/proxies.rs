//! Runs [`keryx_fuzz::proxies`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::proxies::check(input);
});
