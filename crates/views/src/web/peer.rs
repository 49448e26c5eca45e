//! Finds the user at the other end of a TCP connection on this machine.

use std::net::{SocketAddr, TcpStream};

use procfs::net::TcpNetEntry;

/// The kernel lists sockets over several reads, and can skip one if others close in between.
const ATTEMPTS: usize = 3;

/// Returns the UID that owns the client's socket, if the kernel's socket tables list it.
pub fn owner(stream: &TcpStream) -> Option<u32> {
    let client = stream.peer_addr().ok()?;
    let server = stream.local_addr().ok()?;
    for _ in 0..ATTEMPTS {
        for read_table in [procfs::net::tcp, procfs::net::tcp6] {
            // A kernel without IPv6 has no `tcp6` table.
            let Ok(sockets) = read_table() else { continue };
            if let Some(uid) = find_owner(&sockets, client, server) {
                return Some(uid);
            }
        }
    }
    None
}

fn find_owner(sockets: &[TcpNetEntry], client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let socket = sockets.iter().find(|socket| {
        // A socket that no process holds has no inode, and is listed as root's whoever created it.
        socket.inode != 0
            && canonical(socket.local_address) == client
            && canonical(socket.remote_address) == server
    })?;
    Some(socket.uid)
}

/// Converts an IPv4-mapped IPv6 address, as a dual-stack client's socket has, to plain IPv4.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

#[cfg(test)]
mod tests {
    use procfs::FromBufReadSI;
    use procfs::net::TcpNetEntries;

    use super::*;

    #[test]
    fn only_the_open_socket_of_the_client_counts() {
        let client = "127.0.0.1:4096".parse().unwrap();
        let server = "127.0.0.1:80".parse().unwrap();
        let owner = |host: &str, [local, remote]: [&str; 2], inode: u32| {
            let table = format!(
                "titles\n0: {host}:{local} {host}:{remote} 01 0:0 00:0 0 1000 0 {inode} 1\n"
            );
            let sockets =
                TcpNetEntries::from_buf_read(table.as_bytes(), procfs::current_system_info());
            find_owner(&sockets.unwrap().0, client, server)
        };
        assert_eq!(owner("0100007F", ["1000", "0050"], 7), Some(1000));
        assert_eq!(owner("0000000000000000FFFF00000100007F", ["1000", "0050"], 7), Some(1000));
        assert_eq!(owner("0100007F", ["0050", "1000"], 7), None);
        assert_eq!(owner("0100007F", ["1000", "0050"], 0), None);
    }
}
