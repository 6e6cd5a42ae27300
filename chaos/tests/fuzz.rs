//! Runs each fuzz target on its seeds and on damaged copies of them, with no fuzzer.

#[path = "../fuzz/src/lib.rs"]
pub mod targets;

const DAMAGED_COPIES: usize = 20;

fn run(seeds: Vec<Vec<u8>>, check: fn(&[u8])) {
    let mut random = fastrand::Rng::with_seed(1);
    assert!(!seeds.is_empty());
    for seed in seeds {
        check(&seed);
        for _ in 0..DAMAGED_COPIES {
            let (mut copy, offset) = (seed.clone(), random.usize(..seed.len()));
            copy[offset] = seed[random.usize(..seed.len())];
            check(&copy);
            check(&seed[..offset]);
        }
    }
}

macro_rules! targets {
    ($($target:ident),+) => {$(
        #[test]
        fn $target() {
            run(targets::$target::seeds(), targets::$target::check);
        }
    )+};
}

targets!(archives, filters, ids, job_options, messages, queue_files, records, service_specs);

/// A decoder that trusted a huge length would allocate terabytes, and the process would abort.
#[test]
fn a_huge_length_in_a_snapshot_is_not_allocated() {
    let huge = [&[253][..], &(1_u64 << 42).to_le_bytes()].concat();
    let seeds = targets::records::seeds().into_iter();
    for seed in seeds.filter(|it| it[0] == targets::records::SNAPSHOT) {
        for offset in (2..seed.len()).filter(|&offset| seed[offset] <= 3) {
            targets::records::check(&[&seed[..offset], &huge, &seed[offset + 1..]].concat());
        }
    }
}
