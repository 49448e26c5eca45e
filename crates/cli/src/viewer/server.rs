//! Serves one page on loopback. Other users of the machine can connect too, so its path is a secret.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::symbols::hex;

/// Browsers open connections that they may never use.
const WORKERS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: u64 = 64 << 10;

pub struct Server {
    listener: TcpListener,
    pub port: u16,
    path: String,
}

impl Server {
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let mut secret = [0; 16];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            path: format!("/{}/", hex(&secret)),
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.path)
    }

    pub fn serve(&self, page: &[u8]) -> ! {
        std::thread::scope(|scope| {
            let work = || loop {
                match self.listener.accept() {
                    // A client that goes away is its own affair.
                    Ok((stream, _)) => drop(self.answer(stream, page)),
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            };
            (1..WORKERS).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work()
        })
    }

    fn answer(&self, mut stream: TcpStream, page: &[u8]) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(10 * PATIENCE))?;
        let mut lines = BufReader::new((&stream).take(LONGEST_REQUEST)).lines();
        let request = lines.next().transpose()?.unwrap_or_default();
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let mut words = request.split([' ', '?']);
        let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        // How long this takes tells nothing of the secret.
        let differences = path
            .bytes()
            .zip(self.path.bytes())
            .fold(0, |bits, (theirs, ours)| bits | (theirs ^ ours));
        let is_ours =
            path.len() == self.path.len() && differences == 0 && ["GET", "HEAD"].contains(&method);
        let (status, body) = if is_ours {
            ("200 OK", page)
        } else {
            ("404 Not Found", &b"Use the whole address that syscap printed.\n"[..])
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
