//! An `eventfd`: a counter in the kernel, to which a child process or the kernel itself can add.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

pub struct EventFd(OwnedFd);

impl EventFd {
    #[expect(unsafe_code, reason = "rustix has it only behind another feature")]
    pub fn new() -> io::Result<Self> {
        // SAFETY: `eventfd` takes no pointer, and nothing else owns the descriptor that it returns.
        unsafe {
            match libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    pub fn add(&self, amount: u64) {
        let _ = rustix::io::write(&self.0, &amount.to_ne_bytes());
    }

    pub fn value(&self) -> u64 {
        let mut bytes = [0; 8];
        // The read fails at zero. Otherwise it clears the counter, so the value is added back.
        let _ = rustix::io::read(&self.0, &mut bytes);
        let value = u64::from_ne_bytes(bytes);
        self.add(value);
        value
    }
}

impl AsRawFd for EventFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
