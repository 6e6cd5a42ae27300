//! The tour in `docs/timeline.md`.

use std::path::Path;
use std::process::Command;

use super::*;

#[tokio::test]
async fn the_tour_runs_as_it_is_written() {
    let page = include_str!("../../../docs/timeline.md");
    let tour = page.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let (mut script, mut expected) = (String::new(), Vec::new());
    for line in tour.lines() {
        expected.extend(line.strip_prefix("#> "));
        script += if line.starts_with("#> ") { "echo '#>'" } else { line };
        script += "\n";
    }

    let cluster = Cluster::start(3, 1).await;
    let folder = Path::new(env!("CARGO_BIN_EXE_heddle")).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-ec", &script])
        .env("HEDDLE_SERVER", cluster.url(2).to_string())
        .env("no_proxy", "*");
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let finished = Daemon::start(&mut shell).finish().await;
    assert_eq!(finished.code, Some(0), "{finished:?}");

    let outputs = Vec::from_iter(finished.stdout.split_terminator("#>\n"));
    assert!(expected.len() > 10 && outputs.len() == expected.len(), "{finished:?}");
    outputs.into_iter().zip(expected).for_each(|(output, part)| assert_contains(output, part));
}
