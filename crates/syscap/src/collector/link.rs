//! The two ways in which a thread and a recorder come to share a ring.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;

use syscap_rt::ring::{self, Header};

use super::memory::page_size;
use super::ring::Ring;
use super::{address, process};

/// How long a thread waits for Sysprof's recorder to answer.
const PATIENCE_NS: i64 = 2_000_000_000;

const SMALLEST_BODY: u32 = 256 << 10;

pub enum Failure {
    /// There is no recorder, or no longer.
    Absent,
    /// Something ran short, and may not next time.
    ForNow,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, PermissionDenied};
        match error.kind() {
            ConnectionRefused | ConnectionReset | BrokenPipe | PermissionDenied => Self::Absent,
            _ => Self::ForNow,
        }
    }
}

/// A ring of about `size` bytes for the thread `tid`, and whether it went to the recorder in syscap's
/// own way.
pub fn open(tid: i32, size: u32) -> Result<(Ring, bool), Failure> {
    // The socket of the first way is out of reach in another network namespace.
    match offer(tid, size, Header::SYSCAP) {
        Err(Failure::Absent) => Ok((request(tid)?, false)),
        offered => Ok((offered?, true)),
    }
}

/// A connection to syscap's recorder, and the secret that it asks for.
fn reach() -> Result<(OwnedFd, [u8; 32]), Failure> {
    let recorder = address::recorder();
    let recorder = recorder.split(|&byte| byte == 0).next().unwrap_or_default();
    let colon = recorder.iter().position(|&byte| byte == b':').ok_or(Failure::Absent)?;
    let socket = connect(&recorder[..colon])?;
    // Anyone can take the name of a recorder that has ended.
    // SAFETY: `geteuid` cannot fail.
    if ![0, unsafe { libc::geteuid() }].contains(&peer(socket.as_raw_fd())?.uid) {
        return Err(Failure::Absent);
    }
    let mut secret = recorder[colon + 1..].iter().copied();
    Ok((socket, std::array::from_fn(|_| secret.next().unwrap_or(0))))
}

/// Whether no syscap recorder listens, or none any more.
pub fn is_absent() -> bool {
    matches!(reach(), Err(Failure::Absent))
}

/// Makes a ring and posts it. The kernel queues it even while the recorder is stopped.
pub fn offer(tid: i32, size: u32, dialect: u32) -> Result<Ring, Failure> {
    let (socket, mut data) = reach()?;
    // A limit on address space or on locked memory may leave room only for a smaller one.
    let mut sizes =
        std::iter::successors(Some(size), |&size| (size > SMALLEST_BODY).then_some(size / 16));
    let (file, ring) =
        sizes.find_map(|size| create(tid, size, dialect).ok()).ok_or(Failure::ForNow)?;

    let mut control = Control::holding(Some(file.as_raw_fd()));
    control.exchange(&mut data, |message| {
        // SAFETY: `exchange` passes a valid message.
        unsafe { libc::sendmsg(socket.as_raw_fd(), message, libc::MSG_NOSIGNAL) }
    })?;
    Ok(ring)
}

pub fn create(tid: i32, size: u32, dialect: u32) -> Result<(File, Ring), Failure> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let file =
        unsafe { File::from_raw_fd(check(libc::memfd_create(c"syscap-ring".as_ptr(), flags))?) };
    file.set_len(fit_size_limit(page_size() + size as usize)?)?;
    // SAFETY: the request takes an integer.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) })?;
    let ring = map(&file, tid, dialect)?;
    Ok((file, ring))
}

/// A file that passes `ulimit -f` raises a signal that would end the program.
fn fit_size_limit(wanted: usize) -> Result<u64, Failure> {
    let (mut limit, page) = (libc::rlimit { rlim_cur: 0, rlim_max: 0 }, page_size());
    // SAFETY: `limit` is valid for the call.
    check(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    let len =
        usize::try_from(limit.rlim_cur).map_or(wanted, |limit| wanted.min(limit / page * page));
    if len > page { Ok(len as u64) } else { Err(Failure::Absent) }
}

fn map(file: &File, tid: i32, dialect: u32) -> Result<Ring, Failure> {
    let page = page_size() as u64;
    let size = file.metadata()?.len().saturating_sub(page);
    if size == 0 || size >= 1 << 31 || !size.is_multiple_of(page) {
        return Err(Failure::Absent);
    }
    let ring = Ring::map(file.as_fd(), size as u32).ok_or(Failure::ForNow)?;
    ring.header().tid.store(tid as u32, Relaxed);
    ring.header().program.store(process::program(), Relaxed);
    ring.header().dialect.store(dialect, Relaxed);
    Ok(ring)
}

fn connect(name: &[u8]) -> Result<OwnedFd, Failure> {
    // SAFETY: zeros are a valid address.
    let mut address: libc::sockaddr_un = unsafe { zeroed() };
    address.sun_family = libc::AF_UNIX as _;
    let path = address.sun_path.get_mut(1..=name.len()).ok_or(Failure::Absent)?;
    path.iter_mut().zip(name).for_each(|(slot, &byte)| *slot = byte as _);
    let len = size_of::<libc::sa_family_t>() + 1 + name.len();
    let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the new descriptor has no other owner, and `len` lies within the address.
    unsafe {
        let socket = OwnedFd::from_raw_fd(check(libc::socket(libc::AF_UNIX, kind, 0))?);
        check(libc::connect(socket.as_raw_fd(), (&raw const address).cast(), len as _))?;
        Ok(socket)
    }
}

/// Asks for a ring as Sysprof's collector does. Threads and processes share the socket, but every
/// request gets one answer and any answer will do, so none needs a lock.
fn request(tid: i32) -> Result<Ring, Failure> {
    let socket =
        address::control_fd().filter(|&fd| is_inherited_pair(fd)).ok_or(Failure::Absent)?;
    let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
    let (request, len) = (ring::REQUEST.as_ptr().cast(), ring::REQUEST.len());
    // SAFETY: the request is as long as it says.
    check(unsafe { libc::send(socket, request, len, flags) } as i32)?;

    let deadline = super::now() + PATIENCE_NS;
    while super::now() < deadline {
        let mut control = Control::holding(None);
        let received = control.exchange(&mut [0], |message| {
            // SAFETY: `exchange` passes a valid message, and the descriptor to poll lives for the call.
            unsafe {
                libc::poll(
                    &mut libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 },
                    1,
                    100,
                );
                libc::recvmsg(socket, message, libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT)
            }
        });
        match received {
            Ok(()) if control.header.cmsg_type != libc::SCM_RIGHTS => break,
            // SAFETY: the kernel has just made the descriptor, for this thread alone.
            Ok(()) => return map(&unsafe { File::from_raw_fd(control.fd) }, tid, Header::SYSCAP),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Failure::Absent)
}

/// A parent may have closed the descriptor and left the variable, so that the number now stands for
/// something of the program's own. The recorder's is half of a pair that another process made.
fn is_inherited_pair(fd: RawFd) -> bool {
    // SAFETY: zeros are a valid address, `len` is its size, and `getpid` cannot fail.
    unsafe {
        let (mut address, mut len): (libc::sockaddr_un, _) =
            (zeroed(), size_of::<libc::sockaddr_un>() as _);
        libc::getpeername(fd, (&raw mut address).cast(), &mut len) == 0
            && (address.sun_family, len as usize)
                == (libc::AF_UNIX as _, size_of::<libc::sa_family_t>())
            && peer(fd).is_ok_and(|peer| peer.pid != libc::getpid())
    }
}

fn peer(fd: RawFd) -> io::Result<libc::ucred> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
    // SAFETY: `len` is the size of `peer`.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    })?;
    Ok(peer)
}

/// A control message of one descriptor.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    fd: RawFd,
}

impl Control {
    fn holding(fd: Option<RawFd>) -> Self {
        // SAFETY: it is plain data.
        let mut control: Self = unsafe { zeroed() };
        if let Some(fd) = fd {
            (control.header.cmsg_level, control.header.cmsg_type) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<RawFd>()) as _;
            control.fd = fd;
        }
        control
    }

    /// Lets `call` send or receive a message that is made of `data` and this.
    fn exchange(
        &mut self,
        data: &mut [u8],
        call: impl FnOnce(*mut libc::msghdr) -> isize,
    ) -> io::Result<()> {
        // SAFETY: it is plain data.
        let mut message: libc::msghdr = unsafe { zeroed() };
        let mut piece = libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
        (message.msg_control, message.msg_controllen) =
            (std::ptr::from_mut(self).cast(), size_of::<Self>() as _);
        check(call(&raw mut message) as i32).map(drop)
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
