//! The two ways in which a thread and a recorder come to share a ring.
//!
//! For syscap's recorder, the thread makes the ring and sends it to a socket, without waiting. For
//! Sysprof's recorder, the thread asks for a ring over an inherited descriptor.

use core::ffi::c_int;
use core::mem::zeroed;
use core::sync::atomic::Ordering::Relaxed;

use syscap_rt::ring::{self, Header, MAX_WARNING, SECRET_LEN};

use crate::ring::Ring;
use crate::sys::{self, Errno, Fd, page_size, portable_call};
use crate::{address, process};

/// How long a thread waits for Sysprof's recorder to answer.
const ANSWER_TIMEOUT_NS: i64 = 2_000_000_000;

/// A ring is not made smaller once it has this size or less.
const SMALL_BODY: u32 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// There is no recorder, or no longer.
    Absent,
    /// Something ran short, and may not next time.
    ForNow,
}

impl From<Errno> for Failure {
    fn from(Errno(error): Errno) -> Self {
        use libc::{EACCES, ECONNREFUSED, ECONNRESET, EPERM, EPIPE};
        match error {
            ECONNREFUSED | ECONNRESET | EPIPE | EACCES | EPERM => Self::Absent,
            _ => Self::ForNow,
        }
    }
}

/// A ring of about `size` bytes for the thread `tid`, and whether it went to syscap's socket rather
/// than come from Sysprof's protocol.
pub fn open(tid: i32, size: u32) -> Result<(Ring, bool), Failure> {
    // syscap's socket is out of reach in another network namespace.
    match offer(tid, size, Header::SYSCAP) {
        Err(Failure::Absent) => Ok((request(tid)?, false)),
        offered => Ok((offered?, true)),
    }
}

/// A connection to syscap's recorder, and the secret that it asks for.
fn connect_to_recorder() -> Result<(Fd, [u8; SECRET_LEN]), Failure> {
    let recorder = address::recorder();
    let mut parts = recorder.split(|&byte| byte == b':');
    let (name, secret) = parts.next().zip(parts.next()).ok_or(Failure::Absent)?;
    let socket = connect(name)?;
    // SAFETY: the call takes no argument.
    let user = unsafe { portable_call!(SYS_geteuid, geteuid()) }? as libc::uid_t;
    // Anyone can take the name of a recorder that has ended.
    if ![0, user].contains(&peer(socket.0)?.uid) {
        return Err(Failure::Absent);
    }
    Ok((socket, *secret.first_chunk().ok_or(Failure::Absent)?))
}

/// Whether no syscap recorder listens, or none any more.
pub fn is_absent() -> bool {
    matches!(connect_to_recorder(), Err(Failure::Absent))
}

/// Makes a ring and posts it. The kernel queues it even while the recorder is stopped.
pub fn offer(tid: i32, size: u32, dialect: u32) -> Result<Ring, Failure> {
    let (socket, mut secret) = connect_to_recorder()?;
    // A limit on address space or on locked memory may leave room only for a smaller one.
    let mut sizes =
        core::iter::successors(Some(size), |&size| (size > SMALL_BODY).then_some(size / 16));
    let (file, ring) =
        sizes.find_map(|size| create(tid, size, dialect).ok()).ok_or(Failure::ForNow)?;
    Control::holding(Some(file.0)).exchange(&mut secret, |message| {
        // SAFETY: `exchange` passes a valid message.
        unsafe { portable_call!(SYS_sendmsg, sendmsg(socket.0, message, libc::MSG_NOSIGNAL)) }
    })?;
    Ok(ring)
}

/// Has the recorder put a warning, made of `parts`, into the capture. It needs no ring. `dialect`
/// tells which preloaded library speaks.
pub fn warn(dialect: u32, parts: &[&[u8]]) {
    let Ok((socket, secret)) = connect_to_recorder() else { return };
    let (mut message, dialect) = ([0; SECRET_LEN + MAX_WARNING], dialect.to_ne_bytes());
    let bytes = secret.iter().chain(&dialect).chain(parts.iter().copied().flatten());
    let len = message.iter_mut().zip(bytes).map(|(place, byte)| *place = *byte).count();
    let _ = send(socket.0, &message[..len]);
}

pub fn create(tid: i32, size: u32, dialect: u32) -> Result<(Fd, Ring), Failure> {
    let (name, flags) = (c"syscap-ring".as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
    let len = fit_size_limit(page_size() + size as usize)?;
    // SAFETY: the name is a C string, and the other arguments are integers.
    let file = unsafe {
        let file = Fd(portable_call!(SYS_memfd_create, memfd_create(name, flags))? as c_int);
        portable_call!(SYS_ftruncate, ftruncate(file.0, len))?;
        let (request, seals) = (libc::F_ADD_SEALS, libc::F_SEAL_SHRINK);
        portable_call!(SYS_fcntl, fcntl(file.0, request; seals))?;
        file
    };
    let ring = map(&file, len, tid, dialect)?;
    Ok((file, ring))
}

/// A file that passes `ulimit -f` raises a signal that would end the program.
fn fit_size_limit(wanted: usize) -> Result<usize, Failure> {
    let (limit, page) = (sys::soft_limit(libc::RLIMIT_FSIZE as _), page_size());
    let len = usize::try_from(limit).map_or(wanted, |limit| wanted.min(limit / page * page));
    if len > page { Ok(len) } else { Err(Failure::Absent) }
}

/// Maps the ring in `file`, which is `len` bytes long, and fills in its header.
fn map(file: &Fd, len: usize, tid: i32, dialect: u32) -> Result<Ring, Failure> {
    let size = len.saturating_sub(page_size());
    if size == 0 || size > i32::MAX as usize || !size.is_multiple_of(page_size()) {
        return Err(Failure::Absent);
    }
    let ring = Ring::map(file, size as u32).ok_or(Failure::ForNow)?;
    ring.header().tid.store(tid as u32, Relaxed);
    ring.header().program.store(process::program(), Relaxed);
    ring.header().dialect.store(dialect, Relaxed);
    Ok(ring)
}

fn connect(name: &[u8]) -> Result<Fd, Failure> {
    // SAFETY: zeros are a valid address.
    let mut address: libc::sockaddr_un = unsafe { zeroed() };
    address.sun_family = libc::AF_UNIX as _;
    let path = address.sun_path.get_mut(1..=name.len()).ok_or(Failure::Absent)?;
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
    let (start, len, flags) =
        (bytes.as_ptr(), bytes.len(), libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
    // SAFETY: the kernel only reads `bytes`.
    unsafe { portable_call!(SYS_sendto, sendto(socket, start, len, flags, 0usize, 0)) }
}

/// Asks for a ring as Sysprof's collector does. Threads and processes share the socket, but every
/// request gets one answer and any answer will do, so none needs a lock.
fn request(tid: i32) -> Result<Ring, Failure> {
    let socket =
        address::control_fd().filter(|&fd| is_inherited_pair(fd)).ok_or(Failure::Absent)?;
    send(socket, ring::REQUEST)?;

    let deadline = sys::now() + ANSWER_TIMEOUT_NS;
    while sys::now() < deadline {
        let mut control = Control::holding(None);
        let received = control.exchange(&mut [0], |message| {
            let mut ready = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
            let mut timeout = sys::timespec(100_000_000);
            let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;
            // SAFETY: `exchange` passes a valid message, and the other pointers live for the calls.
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
                return map(&file, len, tid, Header::SYSCAP);
            }
            Err(Errno(libc::EAGAIN | libc::EINTR)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Failure::Absent)
}

/// A parent may have closed the descriptor and left the variable, so that the number now stands for
/// something of the program's own. The recorder's is half of a pair that another process made.
fn is_inherited_pair(fd: c_int) -> bool {
    // SAFETY: zeros are a valid address.
    let mut address: libc::sockaddr_un = unsafe { zeroed() };
    let mut len = size_of::<libc::sockaddr_un>() as libc::socklen_t;
    // SAFETY: `len` is the size of the address.
    let named =
        unsafe { portable_call!(SYS_getpeername, getpeername(fd, &raw mut address, &raw mut len)) };
    named.is_ok()
        && (address.sun_family, len as usize)
            == (libc::AF_UNIX as _, size_of::<libc::sa_family_t>())
        && peer(fd).is_ok_and(|peer| peer.pid != sys::pid())
}

fn peer(fd: c_int) -> sys::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `len` is the size of `peer`.
    unsafe {
        portable_call!(SYS_getsockopt, getsockopt(fd, level, option, &raw mut peer, &raw mut len))
    }?;
    Ok(peer)
}

/// A control message of one descriptor.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    fd: c_int,
}

impl Control {
    fn holding(fd: Option<c_int>) -> Self {
        // SAFETY: it is plain data.
        let mut control: Self = unsafe { zeroed() };
        if let Some(fd) = fd {
            control.header.cmsg_level = libc::SOL_SOCKET;
            control.header.cmsg_type = libc::SCM_RIGHTS;
            control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<c_int>()) as _;
            control.fd = fd;
        }
        control
    }

    /// Lets `call` send or receive a message that is made of `data` and this.
    fn exchange(
        &mut self,
        data: &mut [u8],
        call: impl FnOnce(*mut libc::msghdr) -> sys::Result<usize>,
    ) -> sys::Result<usize> {
        // SAFETY: it is plain data.
        let mut message: libc::msghdr = unsafe { zeroed() };
        let mut iovec = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
        message.msg_iov = &raw mut iovec;
        message.msg_iovlen = 1;
        message.msg_control = core::ptr::from_mut(self).cast();
        message.msg_controllen = size_of::<Self>() as _;
        call(&raw mut message)
    }
}
