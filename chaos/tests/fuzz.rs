//! Runs each fuzz target on its seeds, whole and damaged, with no fuzzer.

#[path = "../../fuzz/src/lib.rs"]
pub mod targets;

const DAMAGED_COPIES: usize = 20;

fn run(seeds: Vec<Vec<u8>>, check: fn(&[u8])) {
    let mut random = fastrand::Rng::with_seed(1);
    assert!(!seeds.is_empty());
    for seed in seeds {
        check(&seed);
        for _ in 0..DAMAGED_COPIES {
            let (mut copy, place) = (seed.clone(), random.usize(..seed.len()));
            copy[place] = seed[random.usize(..seed.len())];
            check(&copy);
            check(&seed[..place]);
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

targets!(filters, ids, messages, queue_files, records, service_specs);
