//! Serves one page on loopback, where other users of the machine can connect too.
//!
//! The page has two random paths. The secret path is printed, and is served to any client that knows
//! it, so it works through a tunnel. The owner's path is passed to the browser on its command line,
//! which every user can read, so it is served only to sockets of the user who runs the server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

use super::peer;

/// Browsers open connections that they may never use, and each blocks a worker until it times out.
const WORKERS: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(50);
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const NOT_THE_OWNER: &str = "syscap cannot confirm that this browser belongs to the user who \
    started it. Use the address that syscap printed.\n";

pub struct Server {
    listener: TcpListener,
    pub port: u16,
    secret_path: String,
    owner_path: String,
}

impl Server {
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let port = listener.local_addr()?.port();
        Ok(Self { listener, port, secret_path: random_path()?, owner_path: random_path()? })
    }

    /// The address that works for anyone who knows it.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.secret_path)
    }

    /// The address that works only for this user's processes on this machine.
    pub fn owner_url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.owner_path)
    }

    pub fn serve(&self, page: &[u8]) -> ! {
        std::thread::scope(|scope| {
            let work = || loop {
                match self.listener.accept() {
                    // An error on one connection, such as a disconnect, affects only that client.
                    Ok((stream, _)) => drop(self.respond(stream, page)),
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            };
            for _ in 1..WORKERS {
                // If a thread cannot start, the remaining workers still serve the page.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work()
        })
    }

    fn respond(&self, mut stream: TcpStream, page: &[u8]) -> io::Result<()> {
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let mut lines = BufReader::new((&stream).take(MAX_REQUEST_BYTES)).lines();
        let request = lines.next().transpose()?.unwrap_or_default();
        let mut host = String::new();
        while let Some(header) = lines.next().transpose()?.filter(|header| !header.is_empty()) {
            if let Some(value) = header.to_ascii_lowercase().strip_prefix("host:") {
                host = value.trim().into();
            }
        }
        let mut words = request.split([' ', '?']);
        let method = words.next().unwrap_or_default();
        let path = words.next().unwrap_or_default();
        let is_get_or_head = ["GET", "HEAD"].contains(&method);
        let (status, body) = if is_get_or_head && equal_in_constant_time(path, &self.secret_path) {
            ("200 OK", page)
        } else if !is_get_or_head || !equal_in_constant_time(path, &self.owner_path) {
            ("404 Not Found", &b"Use the whole address that syscap printed.\n"[..])
        } else if is_from_owner(&stream, &host) {
            ("200 OK", page)
        } else {
            ("403 Forbidden", NOT_THE_OWNER.as_bytes())
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {}\r\n\
             Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes())?;
        stream.write_all(if method == "HEAD" { &[] } else { body })
    }
}

fn random_path() -> io::Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("/{}/", hex::encode(bytes)))
}

fn equal_in_constant_time(given: &str, secret: &str) -> bool {
    let differences = given.bytes().zip(secret.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b));
    given.len() == secret.len() && differences == 0
}

/// Whether the client's socket belongs to the user who runs the server.
///
/// The `Host` header is checked too. Otherwise a web site whose name resolves to loopback could read
/// the page through the owner's browser (DNS rebinding).
fn is_from_owner(stream: &TcpStream, host: &str) -> bool {
    let name = host.split(':').next().unwrap_or_default();
    ["127.0.0.1", "localhost"].contains(&name)
        && peer::owner(stream) == Some(rustix::process::geteuid().as_raw())
}
