//! How clients and the recorder come to share rings.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Resource, getrlimit};
use syscap_format::Pid;
use syscap_rt::ring::{CONTROL_FD, MAX_WARNING, RECORDER, REQUEST, SECRET_LEN};

use super::ring::Ring;
use crate::record::child::inherit;
use crate::record::wait_for;
use crate::symbols::hex;

/// The most clients that one round takes from each socket.
const PER_ROUND: usize = 64;
/// Enough rounds for the longest queue that the kernel keeps.
pub const ROUNDS_TO_EMPTY: usize = 2 * 4096 / PER_ROUND;

/// Rings leave the recorder this many descriptors, and all but this part of a limit on address space.
const SPARE_DESCRIPTORS: u64 = 128;
const SHARE_OF_ADDRESS_SPACE: u64 = 2;

/// What a client has brought.
pub enum Arrival {
    /// A ring, and the process that it is from if the kernel vouches for that.
    Ring(Ring, Option<Pid>),
    /// A warning from the preloaded library whose rings have `dialect`.
    Warning { pid: Pid, dialect: u32, text: String },
}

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
        command.env(OsStr::from_bytes(RECORDER.to_bytes()), self.address());
        Ok(())
    }

    /// What a client needs to bring a ring.
    pub fn address(&self) -> String {
        format!("{}:{}", self.name, self.secret)
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let streams = self.control.iter().chain(&self.waiting).map(AsFd::as_fd);
        streams.chain([self.listener.as_fd()]).collect()
    }

    /// Answers and accepts what is ready.
    pub fn serve(&mut self, open_rings: usize) -> Vec<io::Result<Arrival>> {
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
        let mut is_silent = |stream: &UnixStream| match receive(stream, &self.secret) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => true,
            received => {
                arrivals.extend(received.transpose());
                false
            }
        };
        self.waiting.retain(&mut is_silent);
        // Each connection is closed before the next is accepted, since descriptors may be short.
        let accepted = std::iter::from_fn(|| self.listener.accept().ok()).take(PER_ROUND);
        self.waiting.extend(accepted.map(|(stream, _)| stream).filter(is_silent));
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
fn answer(control: &UnixStream, open_rings: usize) -> io::Result<Arrival> {
    let made = Ring::create(open_rings);
    let fds: Vec<_> = made.iter().map(|(_, theirs)| theirs.as_fd()).collect();
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut room);
    if !fds.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(&fds));
    }
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(Arrival::Ring(made?.0, None))
}

/// `None` for a stranger.
fn receive(stream: &UnixStream, secret: &str) -> io::Result<Option<Arrival>> {
    let mut message = [0; SECRET_LEN + MAX_WARNING];
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let len = match rustix::net::recvmsg(
        stream,
        &mut [IoSliceMut::new(&mut message)],
        &mut rights,
        flags,
    ) {
        Err(rustix::io::Errno::AGAIN) => return Err(io::ErrorKind::WouldBlock.into()),
        received => received.map_or(0, |it| it.bytes),
    };
    let Some(rest) = message[..len].strip_prefix(secret.as_bytes()) else { return Ok(None) };
    let pid = Pid(rustix::net::sockopt::socket_peercred(stream)?.pid.as_raw_nonzero().get());
    if let Some((&dialect, text)) = rest.split_first_chunk() {
        let text = String::from_utf8_lossy(text).into_owned();
        return Ok(Some(Arrival::Warning { pid, dialect: u32::from_ne_bytes(dialect), text }));
    }
    let fd: Option<OwnedFd> = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let fd = fd.ok_or_else(|| io::Error::other(NO_DESCRIPTORS))?;
    match adopt_within_limits(&fd) {
        Ok(ring) => Ok(Some(Arrival::Ring(ring, Some(pid)))),
        Err(error) => {
            Ring::refuse(fd);
            Err(error)
        }
    }
}

const NO_DESCRIPTORS: &str = "the recorder has no descriptor to spare; raise `ulimit -Hn`";

/// Fails if the recorder would run short itself by keeping the ring.
fn adopt_within_limits(theirs: &OwnedFd) -> io::Result<Ring> {
    let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
    let size = rustix::fs::fstat(theirs)?.st_size as u64;
    if Ring::mapped_bytes().saturating_add(size) > limit(Resource::As) / SHARE_OF_ADDRESS_SPACE {
        return Err(io::Error::other(
            "the recorder has no address space to spare; raise `ulimit -v`",
        ));
    }
    let (ring, descriptors) = (Ring::adopt(theirs)?, limit(Resource::Nofile));
    // A new descriptor gets the lowest free number, so its number tells how many are open.
    if ring.as_raw_fd() as u64 > descriptors - SPARE_DESCRIPTORS.min(descriptors / 4) {
        return Err(io::Error::other(NO_DESCRIPTORS));
    }
    Ok(ring)
}
