//! The sockets through which clients and the recorder exchange the descriptors of rings.
//!
//! Sysprof's client requests a ring on an inherited socket, and the recorder creates it. syscap's
//! clients create their own rings, and send them to an abstract socket.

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
use syscap_rt::ring::{
    CONTROL_FD_VARIABLE, MAX_WARNING_LEN, RECORDER_VARIABLE, RING_REQUEST, SECRET_LEN,
};

use super::ring::ClientRing;
use crate::child::pass_descriptor;
use crate::poll::wait_readable;

/// The maximum number of clients that one call of [`Sockets::serve`] takes from each socket.
const MAX_CLIENTS_PER_ROUND: usize = 64;
/// The number of calls of [`Sockets::serve`] that empties the longest backlog the kernel allows.
pub const ROUNDS_TO_EMPTY_BACKLOG: usize = 2 * 4096 / MAX_CLIENTS_PER_ROUND;

/// The maximum number of connections that are kept open although they have sent nothing yet.
const MAX_PENDING_CONNECTIONS: usize = 4 * MAX_CLIENTS_PER_ROUND;

/// The number of file descriptors that rings leave free for the rest of the recorder.
const RESERVED_DESCRIPTORS: u64 = 128;
/// Rings may take the limit on address space divided by this number.
const ADDRESS_SPACE_DIVISOR: u64 = 2;

const NO_DESCRIPTORS: &str = "the recorder has no descriptor to spare; raise `ulimit -Hn`";

/// What the recorder has received from a client.
pub enum ClientMessage {
    /// A ring, and the client's process id if the kernel has reported it.
    Ring(ClientRing, Option<Pid>),
    /// A warning from the preloaded library whose rings have `protocol`.
    Warning { pid: Pid, protocol: u32, text: String },
}

pub struct Sockets {
    /// The recorder's end of `SYSPROF_CONTROL_FD`, until every process has closed the other end.
    control: Option<UnixStream>,
    /// How many bytes of the next request have been received on `control`.
    matched_request_bytes: usize,
    /// The socket to which syscap's clients send their rings. Anyone can connect to it, so a
    /// message must begin with `secret`.
    listener: UnixListener,
    name: String,
    secret: String,
    /// Connections that have not sent their ring yet, oldest first.
    pending: Vec<UnixStream>,
}

impl Sockets {
    pub fn open() -> io::Result<Self> {
        let mut random = [0; 24];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let name = format!("syscap-{}", hex::encode(&random[..8]));
        let secret = hex::encode(&random[8..]);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            control: None,
            matched_request_bytes: 0,
            listener,
            name,
            secret,
            pending: Vec::new(),
        })
    }

    /// Gives `command` the descriptor and the environment variables that lead to both sockets.
    pub fn pass_to(&mut self, command: &mut Command) -> io::Result<()> {
        let (recorder_end, client_fd) = UnixStream::pair()?;
        recorder_end.set_nonblocking(true)?;
        self.control = Some(recorder_end);
        let number = pass_descriptor(command, client_fd.as_fd())?;
        command.env(OsStr::from_bytes(CONTROL_FD_VARIABLE.to_bytes()), number.to_string());
        command.env(OsStr::from_bytes(RECORDER_VARIABLE.to_bytes()), self.address());
        Ok(())
    }

    /// The socket's name and the secret, which a client needs in order to send a ring.
    pub fn address(&self) -> String {
        format!("{}:{}", self.name, self.secret)
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let streams = self.control.iter().chain(&self.pending).map(AsFd::as_fd);
        streams.chain([self.listener.as_fd()]).collect()
    }

    /// Answers the requests and accepts the connections that are ready, without blocking.
    pub fn serve(&mut self, open_rings: usize) -> Vec<io::Result<ClientMessage>> {
        let mut messages = Vec::new();
        // Polling first is cheaper, because the kernel allocates a socket even for an `accept` that
        // fails.
        if !wait_readable(&self.descriptors(), Duration::ZERO) {
            return messages;
        }
        for _ in 0..self.read_requests() {
            if let Some(control) = &self.control {
                messages.push(send_new_ring(control, open_rings + messages.len()));
            }
        }
        self.pending.retain(|stream| !try_receive(stream, &self.secret, &mut messages));
        // Each connection is closed before the next is accepted, since descriptors may be scarce.
        for _ in 0..MAX_CLIENTS_PER_ROUND {
            let Ok((stream, _)) = self.listener.accept() else { break };
            if !try_receive(&stream, &self.secret, &mut messages) {
                self.pending.push(stream);
            }
        }
        // A real client sends at once, so nothing is lost by closing the oldest idle connections.
        self.pending.drain(..self.pending.len().saturating_sub(MAX_PENDING_CONNECTIONS));
        messages
    }

    /// Reads from `control`, and returns the number of complete requests. Other bytes are ignored.
    fn read_requests(&mut self) -> usize {
        let mut bytes = [0; MAX_CLIENTS_PER_ROUND * RING_REQUEST.len()];
        let len = match self.control.as_ref().map(|mut control| control.read(&mut bytes)) {
            Some(Ok(len @ 1..)) => len,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
            _ => {
                self.control = None;
                0
            }
        };
        let mut requests = 0;
        for &byte in &bytes[..len] {
            if byte == RING_REQUEST[self.matched_request_bytes] {
                self.matched_request_bytes += 1;
            } else {
                self.matched_request_bytes = usize::from(byte == RING_REQUEST[0]);
            }
            if self.matched_request_bytes == RING_REQUEST.len() {
                self.matched_request_bytes = 0;
                requests += 1;
            }
        }
        requests
    }
}

/// Creates a ring and sends it to a Sysprof client. The requesting thread is blocked, so it gets a
/// reply even if no ring could be created.
fn send_new_ring(control: &UnixStream, open_rings: usize) -> io::Result<ClientMessage> {
    let created = ClientRing::create(open_rings);
    let fds: Vec<_> = created.iter().map(|(_, client_fd)| client_fd.as_fd()).collect();
    let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut buffer);
    if !fds.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(&fds));
    }
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(ClientMessage::Ring(created?.0, None))
}

/// Adds the connection's message, if it is from a client, to `messages`. Returns false if the
/// connection has sent nothing yet.
fn try_receive(
    stream: &UnixStream,
    secret: &str,
    messages: &mut Vec<io::Result<ClientMessage>>,
) -> bool {
    match receive(stream, secret) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
        received => {
            messages.extend(received.transpose());
            true
        }
    }
}

/// Receives one message. Returns `None` if it does not begin with `secret`.
fn receive(stream: &UnixStream, secret: &str) -> io::Result<Option<ClientMessage>> {
    let mut message = [0; SECRET_LEN + MAX_WARNING_LEN];
    let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut buffer);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let len = match rustix::net::recvmsg(
        stream,
        &mut [IoSliceMut::new(&mut message)],
        &mut rights,
        flags,
    ) {
        Err(rustix::io::Errno::AGAIN) => return Err(io::ErrorKind::WouldBlock.into()),
        received => received.map_or(0, |received| received.bytes),
    };
    let Some(rest) = message[..len].strip_prefix(secret.as_bytes()) else { return Ok(None) };
    let pid = Pid(rustix::net::sockopt::socket_peercred(stream)?.pid.as_raw_nonzero().get());
    if let Some((&protocol, text)) = rest.split_first_chunk() {
        let text = String::from_utf8_lossy(text).into_owned();
        return Ok(Some(ClientMessage::Warning {
            pid,
            protocol: u32::from_ne_bytes(protocol),
            text,
        }));
    }
    let fd: Option<OwnedFd> = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let fd = fd.ok_or_else(|| io::Error::other(NO_DESCRIPTORS))?;
    match adopt_within_limits(&fd) {
        Ok(ring) => Ok(Some(ClientMessage::Ring(ring, Some(pid)))),
        Err(error) => {
            ClientRing::refuse(fd);
            Err(error)
        }
    }
}

/// Maps a client's ring, unless that would leave the recorder short of descriptors or address
/// space.
fn adopt_within_limits(client_fd: &OwnedFd) -> io::Result<ClientRing> {
    let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
    let size = rustix::fs::fstat(client_fd)?.st_size as u64;
    if ClientRing::mapped_bytes().saturating_add(size) > limit(Resource::As) / ADDRESS_SPACE_DIVISOR
    {
        return Err(io::Error::other(
            "the recorder has no address space to spare; raise `ulimit -v`",
        ));
    }
    let ring = ClientRing::adopt(client_fd)?;
    let max_descriptors = limit(Resource::Nofile);
    // A new descriptor gets the lowest free number, so its number tells how many are open.
    if ring.as_raw_fd() as u64 > max_descriptors - RESERVED_DESCRIPTORS.min(max_descriptors / 4) {
        return Err(io::Error::other(NO_DESCRIPTORS));
    }
    Ok(ring)
}
