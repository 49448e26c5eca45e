//! How clients and the recorder come to share rings.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use syscap_format::Pid;
use syscap_rt::ring::{CONTROL_FD, RECORDER, REQUEST};

use super::ring::Ring;
use crate::record::child::inherit;
use crate::record::wait_for;
use crate::symbols::hex;

/// The most clients that one round takes from each socket.
const PER_ROUND: usize = 64;
/// Enough rounds for the longest queue that the kernel keeps.
pub const ROUNDS_TO_EMPTY: usize = 2 * 4096 / PER_ROUND;

/// A ring, and the process that it is from if the kernel vouches for that.
pub type Arrival = io::Result<(Ring, Option<Pid>)>;

pub struct Sockets {
    /// This end of `SYSPROF_CONTROL_FD`, until every process has closed the other.
    control: Option<UnixStream>,
    /// How many bytes of a request have come.
    requested: usize,
    /// Where syscap's clients bring their rings. Anyone can connect, so they prove the secret.
    listener: UnixListener,
    name: String,
    secret: String,
    /// Connections that have not sent their ring yet, oldest first.
    waiting: Vec<UnixStream>,
}

impl Sockets {
    pub fn open() -> io::Result<Self> {
        let mut random = [0; 24];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let (name, secret) = (format!("syscap-{}", hex(&random[..8])), hex(&random[8..]));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { control: None, requested: 0, listener, name, secret, waiting: Vec::new() })
    }

    pub fn pass_to(&mut self, command: &mut Command) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        self.control = Some(ours);
        let number = inherit(command, theirs.as_fd())?;
        command.env(OsStr::from_bytes(CONTROL_FD.to_bytes()), number.to_string());
        command
            .env(OsStr::from_bytes(RECORDER.to_bytes()), format!("{}:{}", self.name, self.secret));
        Ok(())
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let streams = self.control.iter().chain(&self.waiting).map(AsFd::as_fd);
        streams.chain([self.listener.as_fd()]).collect()
    }

    /// Answers and accepts what is ready.
    pub fn serve(&mut self, open_rings: usize) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        // Even an `accept` that fails builds a socket.
        if !wait_for(&self.descriptors(), Duration::ZERO) {
            return arrivals;
        }
        for _ in 0..self.take_requests() {
            arrivals.extend(
                self.control.as_ref().map(|control| answer(control, open_rings + arrivals.len())),
            );
        }
        let accepted = std::iter::from_fn(|| self.listener.accept().ok()).take(PER_ROUND);
        self.waiting.extend(accepted.map(|(stream, _)| stream));
        self.waiting.retain(|stream| match receive(stream, &self.secret) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => true,
            received => {
                arrivals.extend(received.transpose());
                false
            }
        });
        // A real client sends at once, so those that linger are no loss.
        self.waiting.drain(..self.waiting.len().saturating_sub(4 * PER_ROUND));
        arrivals
    }

    /// Counts whole requests, and passes over whatever else a program writes there.
    fn take_requests(&mut self) -> usize {
        let mut bytes = [0; PER_ROUND * REQUEST.len()];
        let len = match self.control.as_ref().map(|mut control| control.read(&mut bytes)) {
            Some(Ok(len @ 1..)) => len,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
            _ => {
                self.control = None;
                0
            }
        };
        let completes = |&&byte: &&u8| {
            let matched = if byte == REQUEST[self.requested] {
                self.requested + 1
            } else {
                (byte == REQUEST[0]).into()
            };
            self.requested = matched % REQUEST.len();
            matched == REQUEST.len()
        };
        bytes[..len].iter().filter(completes).count()
    }
}

/// The thread that asked is blocked, so it gets an answer even if there is no ring for it.
fn answer(control: &UnixStream, open_rings: usize) -> Arrival {
    let made = Ring::create(open_rings);
    let fds: Vec<_> = made.iter().map(|(_, theirs)| theirs.as_fd()).collect();
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut room);
    if !fds.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(&fds));
    }
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL)?;
    Ok((made?.0, None))
}

/// `None` for a stranger.
fn receive(stream: &UnixStream, secret: &str) -> io::Result<Option<(Ring, Option<Pid>)>> {
    let (mut shown, mut room) =
        ([0; 32], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut rights = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    match rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut shown)], &mut rights, flags) {
        Err(rustix::io::Errno::AGAIN) => return Err(io::ErrorKind::WouldBlock.into()),
        Ok(_) if shown == secret.as_bytes() => {}
        _ => return Ok(None),
    }
    let fd: Option<OwnedFd> = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let fd = fd.ok_or_else(|| io::Error::other("the recorder has no descriptor left"))?;
    let pid = rustix::net::sockopt::socket_peercred(stream)?.pid.as_raw_nonzero().get();
    Ok(Some((Ring::adopt(&fd)?, Some(Pid(pid)))))
}
