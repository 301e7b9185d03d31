//! Runs [`keryx_fuzz::invitations`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    keryx_fuzz::invitations::check(input);
});
