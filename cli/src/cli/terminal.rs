//! The user's terminal, while a command on the cluster has the use of it.

use std::io::{self, stdin};

use heddle_api::exec::{Terminal, WindowSize};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

const DEFAULT_SIZE: WindowSize = WindowSize { rows: 24, columns: 80 };
const DEFAULT_NAME: &str = "xterm";

/// While this value lives, every key is input, Ctrl-C included.
pub struct RawMode(Termios);

pub fn describe() -> Terminal {
    Terminal { name: std::env::var("TERM").unwrap_or(DEFAULT_NAME.into()), size: size() }
}

pub fn size() -> WindowSize {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(stdin())).ok();
    let size = size.filter(|it| it.ws_row > 0 && it.ws_col > 0);
    size.map_or(DEFAULT_SIZE, |it| WindowSize { rows: it.ws_row, columns: it.ws_col })
}

impl RawMode {
    /// Returns `None` if stdin is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // A terminal that has hung up needs no restoring.
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
