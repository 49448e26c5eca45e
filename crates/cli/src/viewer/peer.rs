//! Finds the user at the other end of a TCP connection on this machine.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};

/// The kernel lists sockets in several reads, and can skip one if others close meanwhile.
const ATTEMPTS: usize = 3;

/// The id of the user who owns the client's socket, if the kernel's tables have it.
pub fn owner(stream: &TcpStream) -> Option<u32> {
    let (client, server) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].repeat(ATTEMPTS);
    let files = tables.into_iter().filter_map(|table| File::open(table).ok());
    files
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        .find_map(|row| owner_in_row(&row, client, server))
}

fn owner_in_row(row: &str, client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, _, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
    // A socket that no process holds has no inode, and is listed as root's whoever made it.
    let is_client = inode != "0" && address(local)? == client && address(remote)? == server;
    uid.parse().ok().filter(|_| is_client)
}

/// Parses `ADDRESS:PORT` in hexadecimal. The address is made of 32-bit words in native byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_open_socket_of_the_client_counts() {
        let [client, server] = ["127.0.0.1:4096", "127.0.0.1:80"].map(|it| it.parse().unwrap());
        let owner = |host: &str, [local, remote]: [&str; 2], inode: u32| {
            let row = format!("0: {host}:{local} {host}:{remote} 01 0:0 00:0 0 1000 0 {inode} 1");
            owner_in_row(&row, client, server)
        };
        assert_eq!(owner("0100007F", ["1000", "0050"], 7), Some(1000));
        assert_eq!(owner("0000000000000000FFFF00000100007F", ["1000", "0050"], 7), Some(1000));
        assert_eq!(owner("0100007F", ["0050", "1000"], 7), None);
        assert_eq!(owner("0100007F", ["1000", "0050"], 0), None);
    }
}
