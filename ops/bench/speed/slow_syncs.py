"""Makes every `fsync` and `fdatasync` slower, in any program.

A preloaded library would miss Nomad, since Go makes its system calls itself. So a seccomp filter
passes the two calls to another process, which is this file run as a program. That process waits,
and then lets the call go on. No other call leaves the kernel.
"""

import contextlib
import ctypes
import fcntl
import os
import platform
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

DELAY_MS = 2
# The numbers of seccomp, fsync and fdatasync.
SYSTEM_CALLS = {"x86_64": (317, 74, 75), "aarch64": (277, 82, 83)}
# These are from linux/filter.h and linux/seccomp.h.
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
SET_MODE_FILTER, ALLOW_SPECULATION, NEW_LISTENER = 1, 4, 8
RECEIVE, SEND, NOTIFICATION_BYTES, CONTINUE = 0xC0502100, 0xC0182101, 80, 1


def run_with_slow_syncs(work: Callable[[], Result]) -> Result:
    """A filter cannot be removed, so `work` gets its own thread, whose children inherit it."""

    def run() -> Result:
        listener = install_filter()
        delayer = subprocess.Popen([sys.executable, __file__, str(listener)], pass_fds=[listener])
        os.close(listener)
        try:
            return work()
        finally:
            delayer.kill()
            delayer.wait()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def install_filter() -> int:
    """Returns the descriptor on which this thread's syncs arrive."""
    seccomp, fsync, fdatasync = SYSTEM_CALLS[platform.machine()]
    steps = [
        (LOAD_WORD, 0, 0, 0),
        (JUMP_IF_EQUAL, 2, 0, fsync),
        (JUMP_IF_EQUAL, 1, 0, fdatasync),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    library, flags = ctypes.CDLL(None, use_errno=True), NEW_LISTENER | ALLOW_SPECULATION
    listener: int = library.syscall(seccomp, SET_MODE_FILTER, flags, program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")
    return listener


def delay_syncs(listener: int) -> None:
    """Answers each sync `DELAY_MS` after it has arrived. Its caller may be killed at any moment."""
    waiting: deque[tuple[float, bytes]] = deque()
    while True:
        pause = max(0, waiting[0][0] - time.monotonic()) if waiting else None
        with contextlib.suppress(FileNotFoundError):
            if select.select([listener], [], [], pause)[0]:
                notification = fcntl.ioctl(listener, RECEIVE, bytes(NOTIFICATION_BYTES))
                waiting.append((time.monotonic() + DELAY_MS / 1000, notification[:8]))
            else:
                reply = waiting.popleft()[1] + struct.pack("qiI", 0, 0, CONTINUE)
                fcntl.ioctl(listener, SEND, reply)


if __name__ == "__main__":
    delay_syncs(int(sys.argv[1]))
