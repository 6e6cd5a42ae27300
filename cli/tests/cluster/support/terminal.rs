//! A terminal in which a test runs a command, and types as a user would.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::pty::OpenptFlags;
use rustix::termios::{LocalModes, Winsize};

use super::{eventually, until};

pub struct UserTerminal {
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    pub process: Child,
}

impl UserTerminal {
    pub fn start(command: &Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(rustix::pty::openpt(flags).unwrap());
        rustix::pty::unlockpt(&keyboard).unwrap();
        resize(&keyboard, 30, 100);
        let inner = || rustix::pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut session = Command::new("setsid");
        session.arg("--ctty").arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => session.env(name, value),
                None => session.env_remove(name),
            };
        }
        session.env("TERM", "vt220").stdin(inner()).stdout(inner()).stderr(inner());
        let (process, screen) = (session.spawn().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        // The thread keeps the terminal open, so that no output is lost when the command exits.
        let (mut output, shown, kept) = (keyboard.try_clone().unwrap(), screen.clone(), inner());
        std::thread::spawn(move || {
            let (mut buffer, _kept) = ([0; 4096], kept);
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().extend(&buffer[..count]);
            }
        });
        Self { keyboard, screen, process }
    }

    pub fn type_keys(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.keyboard, rows, columns);
    }

    pub fn is_raw(&self) -> bool {
        !rustix::termios::tcgetattr(&self.keyboard)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).into()
    }

    pub async fn until_shown(&self, text: &str) {
        until(&format!("the terminal shows {text:?}"), async || self.text().contains(text)).await;
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the command exits", async || self.process.try_wait().unwrap()).await.code()
    }
}

fn resize(terminal: &File, rows: u16, columns: u16) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(terminal, size).unwrap();
}

impl Drop for UserTerminal {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("--- terminal\n{}", self.text());
        }
    }
}
