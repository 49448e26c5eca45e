//! Names sockets by their addresses, in place of the kernel's `socket:[INODE]`.
//!
//! A name leaves out the port that a client picks at random, so all connections to one service share it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use procfs::net::TcpState;
use procfs::process::Process;
use syscap_format::Pid;

/// A cache that reaches this many entries is emptied.
const MAX_CACHED: usize = 1 << 18;
/// The kernel's tables can be huge, so the pause after reading them is this many times as long as the read.
const PAUSE_FACTOR: u32 = 20;
/// After that pause, this many reads may follow each other at once.
const BURST: u32 = 4;

#[derive(Default)]
pub struct SocketNames {
    by_inode: HashMap<u64, Arc<str>>,
    reads_in_burst: u32,
    next_burst: Option<Instant>,
}

impl SocketNames {
    /// `link` is the kernel's name for a descriptor of `pid`. Anything but a known socket keeps that name.
    pub fn describe(&mut self, pid: Pid, link: &str) -> Arc<str> {
        let inode =
            link.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']')?.parse().ok());
        let Some(inode) = inode else { return link.into() };
        if !self.by_inode.contains_key(&inode) {
            let start = Instant::now();
            if self.next_burst.is_none_or(|time| time <= start) {
                self.reads_in_burst = 0;
            }
            if self.reads_in_burst >= BURST {
                return link.into();
            }
            self.read_tables(pid, inode);
            self.reads_in_burst += 1;
            let paused_until = self.next_burst.map_or(start, |time| time.max(start));
            self.next_burst = Some(paused_until + PAUSE_FACTOR * start.elapsed());
        }
        self.by_inode.entry(inode).or_insert_with(|| link.into()).clone()
    }

    /// Reads the tables of the process's network namespace, until one has `wanted`.
    fn read_tables(&mut self, pid: Pid, wanted: u64) {
        if self.by_inode.len() >= MAX_CACHED {
            self.by_inode.clear();
        }
        let Ok(process) = Process::new(pid.0) else { return };
        for socket in process.unix().unwrap_or_default() {
            let name = match socket.path {
                Some(path) => format!("Unix socket {}", path.display()),
                None => "Unix socket".into(),
            };
            self.by_inode.insert(socket.inode, name.into());
        }
        for read_table in [Process::tcp, Process::tcp6] {
            if self.by_inode.contains_key(&wanted) {
                return;
            }
            let sockets = read_table(&process).unwrap_or_default();
            let listeners = sockets.iter().filter(|socket| socket.state == TcpState::Listen);
            let served_ports: HashSet<u16> =
                listeners.map(|socket| socket.local_address.port()).collect();
            for socket in &sockets {
                let is_accepted = served_ports.contains(&socket.local_address.port());
                let name = name("TCP", socket.local_address, socket.remote_address, is_accepted);
                self.by_inode.insert(socket.inode, name);
            }
        }
        if !self.by_inode.contains_key(&wanted) {
            for socket in [process.udp(), process.udp6()].into_iter().flatten().flatten() {
                self.by_inode.insert(
                    socket.inode,
                    name("UDP", socket.local_address, socket.remote_address, false),
                );
            }
        }
    }
}

fn name(protocol: &str, local: SocketAddr, remote: SocketAddr, is_accepted: bool) -> Arc<str> {
    if remote.port() == 0 {
        format!("{protocol} port {local}").into()
    } else if is_accepted {
        format!("{protocol} clients of {local}").into()
    } else {
        format!("{protocol} to {remote}").into()
    }
}
