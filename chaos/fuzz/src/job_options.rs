//! Fuzzes the parsers of a job's arrays, images, mounts and secrets, and of the settings for images.

use std::collections::BTreeSet;

use heddle_api::image::{Digest, Location};
use heddle_api::{FileDigest, ImageReference, Mount, SecretId, SecretReference, TaskIndexes};
use heddle_images::{Mirror, RegistryPattern};

use super::ids::parse_round_trip;

/// A larger array is not compared with a list of its indexes.
const LISTED_INDEXES_MAX: u64 = 2000;

pub fn check(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    parse_round_trip::<SecretId>(text);
    parse_round_trip::<SecretReference>(text);
    parse_round_trip::<FileDigest>(text);
    let _ = (text.parse::<Mirror>(), text.parse::<RegistryPattern>());
    if let Some(digest) = parse_round_trip::<Digest>(text) {
        assert!(digest.hex().bytes().all(|it| it.is_ascii_hexdigit()), "it is safe in a path");
    }
    if let Some(Mount { target, .. }) = parse_round_trip(text) {
        assert!(target.starts_with('/') && target.split('/').all(|part| part != ".."));
    }
    if let Some(image) = parse_round_trip::<ImageReference>(text)
        && let Location::Registry { registry, repository } = image.location()
    {
        let path = format!("/v2/{repository}/manifests/{}", image.tag().unwrap_or("latest"));
        let url: http::Uri = format!("https://{registry}{path}").parse().unwrap();
        assert_eq!((url.authority().unwrap().as_str(), url.path()), (&**registry, &*path));
    }
    if let Ok(array) = text.parse::<TaskIndexes>() {
        check_array(text, &array);
    }
}

fn check_array(text: &str, array: &TaskIndexes) {
    let again: TaskIndexes = array.to_string().parse().unwrap();
    assert_eq!(again.len(), array.len());
    if array.len() > LISTED_INDEXES_MAX {
        return;
    }
    let ranges = text.split_terminator(',').map(|range| {
        let numbers = range.trim().split(['-', ':']).map(|it| it.parse().unwrap());
        match Vec::<u32>::from_iter(numbers)[..] {
            [only] => (only..=only).step_by(1),
            [first, last] => (first..=last).step_by(1),
            [first, last, step] => (first..=last).step_by(step as usize),
            _ => panic!("{range:?} was accepted"),
        }
    });
    let expected = BTreeSet::from_iter(ranges.flatten());
    assert!(array.iter().eq(expected.iter().copied()) && again.iter().eq(array.iter()));
    for (position, index) in (0..).zip(expected) {
        assert_eq!(array.position_of(index), Some(position));
        assert_eq!(array.index_at(position), Some(index));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let hash = "0123456789abcdef".repeat(4);
    let seeds = [
        "5-8,20",
        "0-15:4, 16,3-9:2,4294967295",
        "python:3.12-slim",
        "[::1]:5000/team/a__b.c:v1",
        &format!("Registry.invalid/app@sha256:{hash}"),
        "oci:/srv/im@ges/app:team/app:v1",
        &format!("sha256:{hash}"),
        &hash,
        "data/in:/mnt/in:ro",
        "@ops/DB_PASSWORD",
        "ana/TOKEN",
        "*.registry.invalid/team",
        "docker.io=https://mirror.invalid:5000/hub",
    ];
    seeds.map(Into::into).into()
}
