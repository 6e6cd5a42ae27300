//! A program with its arguments and environment, laid out for `exec` before the child is created.

#![expect(unsafe_code, reason = "the standard library's exec allocates, and its spawn waits")]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::io;

use rustix::fs::Access;
use rustix::io::Errno;

/// Where the C library looks for a program if there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub struct Executable {
    arguments: CStringArray,
    variables: CStringArray,
    /// The paths at which `exec` looks for the program.
    search_paths: Vec<CString>,
}

struct CStringArray {
    /// Pointers into `_owned`, followed by a null pointer.
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

// SAFETY: the pointers are into the heap buffers of `_owned`, which move with them and never change.
unsafe impl Send for CStringArray {}

impl Executable {
    pub fn new(command: &[String], env: &BTreeMap<String, String>) -> io::Result<Self> {
        let variables = env.iter().map(|(name, value)| format!("{name}={value}"));
        let arguments = CStringArray::new(command.iter().cloned())?;
        let program = command.first().map_or("", String::as_str);
        let path = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        let paths = match program.contains('/') || program.is_empty() {
            true => vec![program.to_owned()],
            false => {
                let folders = path.split(':').map(|it| if it.is_empty() { "." } else { it });
                folders.map(|folder| format!("{folder}/{program}")).collect()
            }
        };
        Ok(Self {
            arguments,
            variables: CStringArray::new(variables)?,
            search_paths: paths.into_iter().map(CString::new).collect::<Result<_, _>>()?,
        })
    }

    /// True if the program's file exists. `exec` gives the same error for a missing program and a
    /// missing interpreter, and this tells them apart. Does not allocate.
    pub fn exists(&self) -> bool {
        self.search_paths
            .iter()
            .any(|path| rustix::fs::access(path.as_c_str(), Access::EXISTS).is_ok())
    }

    /// For a script without a `#!` line, the C library copies the arguments' pointers to the stack.
    pub fn stack_bytes(&self) -> usize {
        size_of_val(&self.arguments.pointers[..])
    }

    /// Runs the program, searching the container's `PATH` as `execvp` would search the keeper's.
    /// Returns only if the program cannot be run.
    pub fn exec(&self) -> io::Error {
        let (arguments, variables) = (&self.arguments.pointers, &self.variables.pointers);
        let (mut error, mut is_denied) = (Errno::NOENT, false);
        for path in &self.search_paths {
            // SAFETY: both lists are live and end in a null.
            unsafe { libc::execvpe(path.as_ptr(), arguments.as_ptr(), variables.as_ptr()) };
            error = Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::NOENT);
            match error {
                Errno::ACCESS => is_denied = true,
                Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::NODEV | Errno::TIMEDOUT => {}
                _ => return error.into(),
            }
        }
        if is_denied { Errno::ACCESS } else { error }.into()
    }
}

impl CStringArray {
    fn new(texts: impl Iterator<Item = String>) -> io::Result<Self> {
        let owned = texts.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { pointers, _owned: owned })
    }
}
