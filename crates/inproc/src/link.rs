//! Connects a thread to a recorder, so that the two share a ring.
//!
//! There are two protocols. For syscap's recorder, the thread creates the ring and sends it to a
//! socket, without waiting. For Sysprof's recorder, the thread requests a ring over an inherited
//! descriptor.

use core::ffi::c_int;
use core::mem::zeroed;
use core::sync::atomic::Ordering::Relaxed;

use syscap_rt::ring::{self, Header, MAX_WARNING_LEN, SECRET_LEN};

use crate::ring::Ring;
use crate::sys::{self, Errno, Fd, page_size, portable_call};
use crate::{address, process_state};

/// How long a thread waits for Sysprof's recorder to answer.
const REPLY_TIMEOUT_NS: i64 = 2_000_000_000;

/// The size at or below which a ring that cannot be mapped is not retried with a smaller size.
const SMALL_BODY_SIZE: u32 = 256 << 10;

/// Why a thread could not get a ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// There is no recorder, or it has exited.
    NoRecorder,
    /// A resource ran out, so a later attempt may succeed.
    Temporary,
}

impl From<Errno> for Failure {
    fn from(Errno(error): Errno) -> Self {
        use libc::{EACCES, ECONNREFUSED, ECONNRESET, EPERM, EPIPE};
        match error {
            ECONNREFUSED | ECONNRESET | EPIPE | EACCES | EPERM => Self::NoRecorder,
            _ => Self::Temporary,
        }
    }
}

/// Opens a ring of about `size` bytes for thread `tid`. The flag is true if the ring was sent to
/// syscap's socket, and false if it came through Sysprof's protocol.
pub fn open_ring(tid: i32, size: u32) -> Result<(Ring, bool), Failure> {
    // syscap's socket is unreachable from another network namespace, so the inherited descriptor is
    // the fallback.
    match offer_ring(tid, size, Header::SYSCAP) {
        Err(Failure::NoRecorder) => Ok((request_ring(tid)?, false)),
        offered => Ok((offered?, true)),
    }
}

/// Connects to syscap's recorder. Returns the socket, and the secret that the recorder expects.
fn connect_to_recorder() -> Result<(Fd, [u8; SECRET_LEN]), Failure> {
    let recorder = address::recorder();
    let mut parts = recorder.split(|&byte| byte == b':');
    let (name, secret) = parts.next().zip(parts.next()).ok_or(Failure::NoRecorder)?;
    Ok((connect_to_trusted(name)?, *secret.first_chunk().ok_or(Failure::NoRecorder)?))
}

/// Connects to the abstract socket `name`, if this user or root listens there. The socket does not
/// block.
pub fn connect_to_trusted(name: &[u8]) -> Result<Fd, Failure> {
    let socket = connect(name)?;
    // SAFETY: the call takes no argument.
    let user = unsafe { portable_call!(SYS_geteuid, geteuid()) }? as libc::uid_t;
    // Any user can bind the name of a recorder that has exited, so the peer's user is checked.
    if ![0, user].contains(&peer_credentials(socket.0)?.uid) {
        return Err(Failure::NoRecorder);
    }
    Ok(socket)
}

/// Whether no syscap recorder is listening.
pub fn is_recorder_absent() -> bool {
    matches!(connect_to_recorder(), Err(Failure::NoRecorder))
}

/// Creates a ring and sends it to syscap's recorder. The kernel queues the message even while the
/// recorder is stopped.
pub fn offer_ring(tid: i32, size: u32, protocol: u32) -> Result<Ring, Failure> {
    let (socket, mut secret) = connect_to_recorder()?;
    // A limit on address space or on locked memory may allow only a smaller ring.
    let mut sizes =
        core::iter::successors(Some(size), |&size| (size > SMALL_BODY_SIZE).then_some(size / 16));
    let (file, ring) =
        sizes.find_map(|size| create_ring(tid, size, protocol).ok()).ok_or(Failure::Temporary)?;
    FdMessage::new(Some(file.0)).with_message(&mut secret, |message| {
        // SAFETY: `with_message` passes a valid message.
        unsafe { portable_call!(SYS_sendmsg, sendmsg(socket.0, message, libc::MSG_NOSIGNAL)) }
    })?;
    Ok(ring)
}

/// Asks the recorder to store a warning, the concatenation of `parts`, in the capture. This needs
/// no ring. `protocol` identifies the preloaded library that sends the warning.
pub fn send_warning(protocol: u32, parts: &[&[u8]]) {
    let Ok((socket, secret)) = connect_to_recorder() else { return };
    let mut message = [0; SECRET_LEN + MAX_WARNING_LEN];
    let protocol = protocol.to_ne_bytes();
    let bytes = secret.iter().chain(&protocol).chain(parts.iter().copied().flatten());
    let len = message.iter_mut().zip(bytes).map(|(slot, byte)| *slot = *byte).count();
    let _ = send(socket.0, &message[..len]);
}

/// Creates a ring in a sealed memory file, and maps it.
pub fn create_ring(tid: i32, size: u32, protocol: u32) -> Result<(Fd, Ring), Failure> {
    let name = c"syscap-ring".as_ptr();
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let len = fit_size_limit(page_size() + size as usize)?;
    // SAFETY: the name is a C string, and the other arguments are integers.
    let file = unsafe {
        let file = Fd(portable_call!(SYS_memfd_create, memfd_create(name, flags))? as c_int);
        portable_call!(SYS_ftruncate, ftruncate(file.0, len))?;
        portable_call!(SYS_fcntl, fcntl(file.0, libc::F_ADD_SEALS; libc::F_SEAL_SHRINK))?;
        file
    };
    let ring = map_ring(&file, len, tid, protocol)?;
    Ok((file, ring))
}

/// Reduces a file size to fit `ulimit -f`. Exceeding that limit raises a signal that would kill the
/// program.
fn fit_size_limit(wanted: usize) -> Result<usize, Failure> {
    let limit = sys::soft_limit(libc::RLIMIT_FSIZE as _);
    let page = page_size();
    let len = usize::try_from(limit).map_or(wanted, |limit| wanted.min(limit / page * page));
    if len > page { Ok(len) } else { Err(Failure::NoRecorder) }
}

/// Maps the ring in `file`, which is `len` bytes long, and fills in its header.
fn map_ring(file: &Fd, len: usize, tid: i32, protocol: u32) -> Result<Ring, Failure> {
    let size = len.saturating_sub(page_size());
    if size == 0 || size > i32::MAX as usize || !size.is_multiple_of(page_size()) {
        return Err(Failure::NoRecorder);
    }
    let ring = Ring::map(file, size as u32).ok_or(Failure::Temporary)?;
    ring.header().tid.store(tid as u32, Relaxed);
    ring.header().program_id.store(process_state::program_id(), Relaxed);
    ring.header().protocol.store(protocol, Relaxed);
    Ok(ring)
}

fn connect(name: &[u8]) -> Result<Fd, Failure> {
    // SAFETY: zeros are a valid address.
    let mut address: libc::sockaddr_un = unsafe { zeroed() };
    address.sun_family = libc::AF_UNIX as _;
    let path = address.sun_path.get_mut(1..=name.len()).ok_or(Failure::NoRecorder)?;
    for (slot, &byte) in path.iter_mut().zip(name) {
        *slot = byte as _;
    }
    let len = size_of::<libc::sa_family_t>() + 1 + name.len();
    let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: `len` lies within the address.
    unsafe {
        let socket = Fd(portable_call!(SYS_socket, socket(libc::AF_UNIX, kind, 0))? as c_int);
        portable_call!(SYS_connect, connect(socket.0, &raw const address, len))?;
        Ok(socket)
    }
}

fn send(socket: c_int, bytes: &[u8]) -> sys::Result<usize> {
    let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
    // SAFETY: the kernel only reads `bytes`.
    unsafe {
        portable_call!(SYS_sendto, sendto(socket, bytes.as_ptr(), bytes.len(), flags, 0usize, 0))
    }
}

/// Requests a ring as Sysprof's collector does. Threads and processes share the socket without a
/// lock, because every request gets one reply and the replies are interchangeable.
fn request_ring(tid: i32) -> Result<Ring, Failure> {
    let socket =
        address::control_fd().filter(|&fd| is_inherited_pair(fd)).ok_or(Failure::NoRecorder)?;
    send(socket, ring::RING_REQUEST)?;

    let deadline = sys::now() + REPLY_TIMEOUT_NS;
    while sys::now() < deadline {
        let mut control = FdMessage::new(None);
        let received = control.with_message(&mut [0], |message| {
            let mut ready = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
            let mut timeout = sys::timespec(100_000_000);
            let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;
            // SAFETY: `with_message` passes a valid message, and the other pointers live for the calls.
            unsafe {
                let _ =
                    portable_call!(SYS_ppoll, ppoll(&raw mut ready, 1, &raw mut timeout, 0usize));
                portable_call!(SYS_recvmsg, recvmsg(socket, message, flags))
            }
        });
        match received {
            Ok(_) if control.header.cmsg_type != libc::SCM_RIGHTS => break,
            Ok(_) => {
                let file = Fd(control.fd);
                // SAFETY: the call takes integers.
                let len = unsafe { portable_call!(SYS_lseek, lseek(file.0, 0, libc::SEEK_END)) }?;
                return map_ring(&file, len, tid, Header::SYSCAP);
            }
            Err(Errno(libc::EAGAIN | libc::EINTR)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Failure::NoRecorder)
}

/// Whether `fd` looks like the recorder's socket: one end of a socket pair that another process
/// created. A parent may have closed the descriptor but kept the variable, so that the number
/// refers to one of the program's own files.
fn is_inherited_pair(fd: c_int) -> bool {
    // SAFETY: zeros are a valid address.
    let mut address: libc::sockaddr_un = unsafe { zeroed() };
    let mut len = size_of::<libc::sockaddr_un>() as libc::socklen_t;
    // SAFETY: `len` is the size of the address.
    let peer_name =
        unsafe { portable_call!(SYS_getpeername, getpeername(fd, &raw mut address, &raw mut len)) };
    peer_name.is_ok()
        && (address.sun_family, len as usize)
            == (libc::AF_UNIX as _, size_of::<libc::sa_family_t>())
        && peer_credentials(fd).is_ok_and(|peer| peer.pid != sys::pid())
}

/// The credentials of the process at the other end of a socket.
fn peer_credentials(fd: c_int) -> sys::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let level = libc::SOL_SOCKET;
    let option = libc::SO_PEERCRED;
    // SAFETY: `len` is the size of `peer`.
    unsafe {
        portable_call!(SYS_getsockopt, getsockopt(fd, level, option, &raw mut peer, &raw mut len))
    }?;
    Ok(peer)
}

/// A control message that carries one descriptor.
#[repr(C)]
struct FdMessage {
    header: libc::cmsghdr,
    fd: c_int,
}

impl FdMessage {
    fn new(fd: Option<c_int>) -> Self {
        // SAFETY: zeros are a valid control message.
        let mut control: Self = unsafe { zeroed() };
        if let Some(fd) = fd {
            control.header.cmsg_level = libc::SOL_SOCKET;
            control.header.cmsg_type = libc::SCM_RIGHTS;
            control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<c_int>()) as _;
            control.fd = fd;
        }
        control
    }

    /// Builds a message from `data` and this control message, and passes it to `call` to send or
    /// receive.
    fn with_message(
        &mut self,
        data: &mut [u8],
        call: impl FnOnce(*mut libc::msghdr) -> sys::Result<usize>,
    ) -> sys::Result<usize> {
        // SAFETY: zeros are a valid message header.
        let mut message: libc::msghdr = unsafe { zeroed() };
        let mut iovec = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
        message.msg_iov = &raw mut iovec;
        message.msg_iovlen = 1;
        message.msg_control = core::ptr::from_mut(self).cast();
        message.msg_controllen = size_of::<Self>() as _;
        call(&raw mut message)
    }
}
