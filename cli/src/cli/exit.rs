//! Exit codes and error reporting. `docs/reference/cli.md` lists the codes.

use std::fmt;
use std::process::ExitCode;

use super::output;

/// The same code that clap uses for a wrong command line.
const USAGE_ERROR: u8 = 2;
/// What a shell reports for a program that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;
/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// The command line is wrong, whatever the state of the machine and the cluster.
#[derive(Debug)]
pub struct UsageError(String);

impl UsageError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(format!("{cause:#}"))
    }
}

impl fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Prints `error` to stderr, unless it is a broken pipe, and returns the exit code for it.
pub fn report(error: anyhow::Error) -> ExitCode {
    if output::is_broken_pipe(&error) {
        return BROKEN_PIPE.into();
    }
    let mut message = format!("{error:#}");
    if let Some(heddle_api::client::Error::Refused(problem)) = error.downcast_ref() {
        message = format!("{message}. {}", problem.remedy);
    }
    if message.ends_with("UnknownIssuer") {
        message += ". Give the cluster's ca.crt with --ca";
    }
    message.lines().for_each(output::note);
    if error.is::<UsageError>() { USAGE_ERROR.into() } else { ExitCode::FAILURE }
}
