#![no_main]

use heddle_fuzz::archives::{check, seeds};

libfuzzer_sys::fuzz_target!(
    init: heddle_fuzz::write_corpus("archives", seeds()),
    |bytes: &[u8]| check(bytes)
);
