//! Finds the thread that keeps another waiting on a futex, and the variable that the futex is in.
//!
//! A glibc mutex stores the id of its owner. That changes while a thread waits, so it is polled. The time
//! between two polls counts for an owner only if both of them saw it.

use std::sync::Arc;

use foldhash::HashMap;
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::waits::HoldRecord;
use syscap_format::{Nanos, Pid, Tid};
use syscap_rt::script::ProcessMemory;
use syscap_symbols::PagedMemory;

use crate::processes::TrackedProcess;

/// A cache that reaches this many entries is emptied.
const MAX_CACHED: usize = 1 << 16;
/// The first poll of a wait also stands for the time since its start, if that is no longer than this.
const MAX_UNPOLLED_NANOS: i64 = 1_500_000;

/// What a futex is, if that leads to another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// A mutex at this address. It has an owner field if it is glibc's.
    Mutex(u64),
    /// A mutex with priority inheritance, whose futex holds the id of its owner.
    PriorityMutex(u64),
    /// The id of the thread that is being joined.
    Joined(Tid),
}

/// The latest poll of a thread's wait.
#[derive(Clone, Copy)]
pub struct HolderPoll {
    time: Nanos,
    holder: Option<Tid>,
}

#[derive(Default)]
pub struct FutexReader {
    /// The id that the recorder knows for each id that a process has for one of its threads.
    outer_tids: HashMap<(Pid, i32), Tid>,
    /// The variable at each address, for a version of a process's mappings.
    variables: HashMap<(u32, u64), Option<Arc<str>>>,
}

impl FutexReader {
    /// Interprets the arguments of a `futex` call.
    pub fn blocker(
        &mut self,
        pid: Pid,
        [address, operation, expected, ..]: [u64; 6],
    ) -> Option<Blocker> {
        /// Nearly all mutexes have this value while they are locked and have waiters.
        const CONTENDED: u32 = 2;
        let is_shared = operation as i32 & libc::FUTEX_PRIVATE_FLAG == 0;
        match (operation as i32 & libc::FUTEX_CMD_MASK, expected as u32) {
            (libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, _) => {
                Some(Blocker::PriorityMutex(address))
            }
            // Joining a thread waits for the kernel to clear the word that holds its id.
            (_, id @ 1..libc::FUTEX_TID_MASK)
                if is_shared && self.sibling(pid, id as i32).is_some() =>
            {
                self.sibling(pid, id as i32).map(Blocker::Joined)
            }
            (_, CONTENDED) => Some(Blocker::Mutex(address)),
            // A robust mutex holds the id of its owner, and a flag.
            (_, value) if is_shared && value >> 30 == 2 => Some(Blocker::Mutex(address)),
            _ => None,
        }
    }

    /// The thread that now keeps `waiter` waiting, if that can be known.
    pub fn holder(&mut self, pid: Pid, waiter: Tid, blocker: Blocker) -> Option<Tid> {
        let mut fields = [[0; 4]; 5];
        let (address, len) = match blocker {
            Blocker::Mutex(address) => (address, fields.len()),
            Blocker::PriorityMutex(address) => (address, 1),
            Blocker::Joined(tid) => return Some(tid),
        };
        PagedMemory::new(pid, waiter).read(address, fields[..len].as_flattened_mut())?;
        let [word, depth, owner, users, kind] = fields.map(u32::from_ne_bytes);
        if len == 1 {
            return self.sibling(pid, (word & libc::FUTEX_TID_MASK) as i32);
        }
        let is_glibc_mutex =
            word != 0 && depth < 1 << 16 && (1..1 << 16).contains(&users) && kind < 1 << 10;
        self.sibling(pid, is_glibc_mutex.then_some(owner as i32)?)
    }

    /// Polls the holder for a wait that began at `wait_start`, and updates the wait's `last` poll.
    pub fn poll(
        &mut self,
        pid: Pid,
        waiter: Tid,
        blocker: Blocker,
        wait_start: Nanos,
        last: &mut Option<HolderPoll>,
    ) -> Option<HoldRecord> {
        let holder = self.holder(pid, waiter, blocker);
        let end = now();
        let start = match last.replace(HolderPoll { time: end, holder }) {
            Some(last) => (last.holder == holder).then_some(last.time)?,
            None => (end.0 - wait_start.0 <= MAX_UNPOLLED_NANOS).then_some(wait_start)?,
        };
        Some(HoldRecord { waiter, holder: holder?, start, end })
    }

    /// The name of the global variable at `address`.
    pub fn variable(&mut self, process: &TrackedProcess, address: u64) -> Option<Arc<str>> {
        /// A file's variables lie within this distance of its code.
        const MAX_DISTANCE: u64 = 1 << 31;
        if self.variables.len() >= MAX_CACHED {
            self.variables.clear();
        }
        let search = || {
            // Linkers put the variables of a file after its code.
            let before = process.maps().iter().filter(|mapping| mapping.addresses.start <= address);
            let mapping = before.filter(|mapping| mapping.module.binary.is_some()).last()?;
            let binary = mapping
                .module
                .binary
                .as_ref()
                .filter(|_| address - mapping.addresses.start < MAX_DISTANCE)?;
            let bias = binary.load_bias(&mapping.addresses, mapping.offset)?;
            binary.variable_at(address.wrapping_sub(bias)).map(Arc::from)
        };
        self.variables.entry((process.version(), address)).or_insert_with(search).clone()
    }

    /// The thread of `pid` that has the id `inner` in the process's own PID namespace.
    fn sibling(&mut self, pid: Pid, inner: i32) -> Option<Tid> {
        if let Some(&tid) = self.outer_tids.get(&(pid, inner)) {
            return Some(tid);
        }
        if inner <= 0 {
            return None;
        }
        let tid = procfs::outer_tid(pid, Tid(inner)).unwrap_or(Tid(inner));
        procfs::thread_name(pid, tid)?;
        if self.outer_tids.len() >= MAX_CACHED {
            self.outer_tids.clear();
        }
        self.outer_tids.insert((pid, inner), tid);
        Some(tid)
    }
}
