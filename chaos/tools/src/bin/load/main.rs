//! Generates the load that `make bench` cannot generate fast enough in Python. Results are printed
//! as lines of JSON.

mod fleet;
mod latency;
mod no_disk;
mod requests;
mod timeline;

use clap::Parser;
// Linking the `heddle` crate brings in its global allocator.
use heddle as _;

#[derive(Parser)]
enum Arguments {
    Requests(requests::Arguments),
    Fleet(fleet::Arguments),
    Timeline(timeline::Arguments),
}

/// Runs on one thread, to take as little CPU as possible from the system being measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Arguments::parse() {
        Arguments::Requests(arguments) => arguments.execute().await,
        Arguments::Fleet(arguments) => arguments.execute().await,
        Arguments::Timeline(arguments) => arguments.execute().await,
    }
}
