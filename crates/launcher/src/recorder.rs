//! Fetches the recorder's answer.

use syscap_inproc::sys::{self, Fd};
use syscap_inproc::{call, link};

/// How long a runtime waits for a recorder that is stopped or starved.
const TIMEOUT_NANOS: i64 = 1_000_000_000;

/// Returns what the recorder sent, or `None` if it is gone or did not finish in time.
pub fn ask<'a>(socket_name: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let socket = link::connect_to_trusted(socket_name).ok()?;
    let deadline = sys::now() + TIMEOUT_NANOS;
    let mut len = 0;
    loop {
        wait_readable(&socket, deadline)?;
        let free = buffer.get_mut(len..)?;
        // SAFETY: the kernel writes no more than `free` holds.
        match unsafe { call!(SYS_read, socket.0, free.as_mut_ptr(), free.len()) }.ok()? {
            0 => return buffer.get(..len),
            count => len += count,
        }
    }
}

fn wait_readable(socket: &Fd, deadline: i64) -> Option<()> {
    let nanos = (deadline - sys::now()).max(0);
    let mut timeout =
        libc::timespec { tv_sec: nanos / 1_000_000_000, tv_nsec: nanos % 1_000_000_000 };
    let mut polled = libc::pollfd { fd: socket.0, events: libc::POLLIN, revents: 0 };
    // SAFETY: both pointers are valid for the call, and there is no signal mask.
    let ready = unsafe { call!(SYS_ppoll, &raw mut polled, 1, &raw mut timeout, 0, 0) };
    (ready == Ok(1)).then_some(())
}
