use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

fn parse(text: &str) -> TaskIndexes {
    text.parse().unwrap()
}

#[test]
fn slurms_notation_is_read_and_written() {
    for (text, written) in [
        ("5-8,20", "5-8,20"),
        ("0-15:4", "0-12:4"),
        ("20, 3,1,2", "1-3,20"),
        ("1-5,3,4-6", "1-6"),
        ("0-8:2,1-9:2", "0-9"),
        ("1,3,5-9:2", "1-9:2"),
        ("7-7:3", "7"),
        ("007", "7"),
        ("0-4294967295", "0-4294967295"),
        ("", ""),
    ] {
        assert_eq!(parse(text).to_string(), written);
    }
}

#[test]
fn an_error_names_the_wrong_part() {
    for (text, cause) in [
        ("1,,2", "\"\" is not an index or a range"),
        ("1,a-b", "\"a-b\" is not an index or a range"),
        ("-1", "\"-1\" is not an index or a range"),
        ("+1", "\"+1\" is not an index or a range"),
        ("4:2", "\"4:2\" is not an index or a range"),
        ("8-5", "\"8-5\" ends before it begins"),
        ("1-5:0", "\"1-5:0\" has a step of 0"),
        ("1-4294967296", "\"4294967296\" is over 4294967295"),
        ("0-999999,5", "may overlap only in an array of up to 100000"),
    ] {
        let error = text.parse::<TaskIndexes>().unwrap_err().0;
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_long_range_is_stored_as_one_range() {
    let set = parse("1-99999999:3");
    assert_eq!((set.len(), set.range_count()), (33_333_333, 1));
    assert_eq!(set.select([1..1_000_001, 2_000_000..2_000_001]).to_string(), "4-3000001:3,6000001");
}

/// Returns a random text, and the indexes that it names.
fn random_array(rng: &mut Rng) -> (String, Vec<u32>) {
    let (mut parts, mut indexes) = (Vec::new(), BTreeSet::new());
    let base = [0, u32::MAX - 120][rng.usize(..2)];
    for _ in 0..rng.usize(1..6) {
        let first = base + rng.u32(..=100);
        let (last, step) = (first + rng.u32(..=20) * rng.u32(..2), rng.u32(1..5));
        parts.push(format!("{first}-{last}:{step}"));
        indexes.extend((first..=last).step_by(step as usize));
    }
    (parts.join(","), indexes.into_iter().collect())
}

#[test]
fn random_arrays_agree_with_a_plain_list() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (text, indexes) = random_array(rng);
        let set = parse(&text);
        assert_eq!(
            (Vec::from_iter(set.iter()), set.len()),
            (indexes.clone(), indexes.len() as u64)
        );
        assert_eq!(parse(&set.to_string()), set, "{text}");
        for index in indexes[0].saturating_sub(1)..=indexes[indexes.len() - 1].saturating_add(1) {
            let position = indexes.binary_search(&index).ok().map(|position| position as u32);
            assert_eq!(set.position_of(index), position, "{index} in {text}");
        }
        let count = indexes.len() as u32;
        for position in 0..=count {
            assert_eq!(set.index_at(position), indexes.get(position as usize).copied(), "{text}");
        }

        let mut bounds = [(); 6].map(|()| rng.u32(..=count));
        bounds.sort();
        let positions = bounds.chunks(2).map(|pair| pair[0]..pair[1]);
        let selected = set.select(positions.clone());
        assert!(selected.iter().eq(positions.flatten().map(|it| indexes[it as usize])), "{text}");
        assert_eq!(parse(&selected.to_string()), selected, "{text}");
    }
}

#[test]
fn random_text_is_refused_or_survives_a_round_trip() {
    let pieces = ["0", "7", "42", "4294967295", "-", "-", ":", ",", ",", " ", "%", "é"];
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let text =
            String::from_iter((0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]));
        if let Ok(set) = text.parse::<TaskIndexes>() {
            assert_eq!(parse(&set.to_string()), set, "{text}");
        }
    }
}
