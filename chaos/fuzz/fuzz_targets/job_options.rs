#![no_main]

use heddle_fuzz::job_options::{check, seeds};

libfuzzer_sys::fuzz_target!(
    init: heddle_fuzz::write_corpus("job_options", seeds()),
    |bytes: &[u8]| check(bytes)
);
