//! Serves live profiles over HTTP, in the way that Go's `net/http/pprof` does.
//!
//! Each client has a thread, which asks the session for an excerpt and converts it. The session never
//! waits for these threads.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use syscap_capture::{Compression, Input};
use syscap_profile::{Filter, Profile, Selection};
use syscap_record::ExcerptRequest;
use syscap_views::export::pprof;

const PATH: &str = "/debug/pprof/profile";
const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;
const MAX_CLIENTS: usize = 4;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
/// The time that a client has to send its whole request, and to read the whole response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client waits for a free slot. A client can have read its whole answer, and have
/// connected again, before the thread that answered it has ended.
const SLOT_TIMEOUT: Duration = Duration::from_millis(100);
/// How long the recorder delays its exit for the last responses.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Endpoint {
    /// The accepting thread and each client's thread hold one more reference.
    requests: Arc<Sender<ExcerptRequest>>,
}

/// An HTTP status, and a sentence that explains it.
type Refusal = (&'static str, String);

impl Endpoint {
    /// Call this before the recording starts, so that the threads inherit no perf event.
    pub fn start(address: SocketAddr, requests: Sender<ExcerptRequest>) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let address = listener.local_addr()?;
        let audience = if address.ip().is_loopback() {
            "every user of this machine"
        } else {
            "anyone who can reach this machine over the network"
        };
        log::warn!("serving http://{address}{PATH} without authentication, to {audience}");
        let requests = Arc::new(requests);
        let shared = requests.clone();
        std::thread::Builder::new()
            .name("syscap-listen".into())
            .spawn(move || accept_all(&listener, &shared))?;
        Ok(Self { requests })
    }

    /// Gives the clients a moment to receive the profiles that the end of the recording has cut short.
    pub fn finish(self) {
        wait_for_fewer_clients(&self.requests, 1, EXIT_TIMEOUT);
    }
}

/// Waits until fewer than `limit` clients are being served. Returns false if `timeout` passes first.
fn wait_for_fewer_clients(
    requests: &Arc<Sender<ExcerptRequest>>,
    limit: usize,
    timeout: Duration,
) -> bool {
    let start = Instant::now();
    while Arc::strong_count(requests).saturating_sub(2) >= limit {
        if start.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}

fn accept_all(listener: &TcpListener, requests: &Arc<Sender<ExcerptRequest>>) {
    loop {
        let Ok((mut stream, _)) = listener.accept() else {
            std::thread::sleep(POLL_INTERVAL);
            continue;
        };
        // An error on one connection affects only that client.
        if !wait_for_fewer_clients(requests, MAX_CLIENTS, SLOT_TIMEOUT) {
            // A socket that is closed with unread bytes is reset, and the client would miss the answer.
            let _ = read_target(&mut stream, POLL_INTERVAL);
            let refusal =
                format!("{MAX_CLIENTS} clients are being served already; try again later");
            let _ = respond(&mut stream, Err(("503 Service Unavailable", refusal)));
            continue;
        }
        let requests = requests.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            let seconds =
                read_target(&mut stream, REQUEST_TIMEOUT).and_then(|target| seconds_of(&target));
            respond(&mut stream, seconds.and_then(|seconds| take_profile(seconds, &requests)))
        });
    }
}

/// Reads a GET request, and returns its path and query.
fn read_target(stream: &mut TcpStream, timeout: Duration) -> Result<String, Refusal> {
    let bad = |cause: &str| ("400 Bad Request", cause.to_owned());
    let deadline = Instant::now() + timeout;
    let mut bytes = vec![0; MAX_REQUEST_BYTES];
    let mut len = 0;
    loop {
        let remaining = deadline.saturating_duration_since(Instant::now());
        match stream.set_read_timeout(Some(remaining)).and_then(|()| stream.read(&mut bytes[len..]))
        {
            Ok(read @ 1..) => len += read,
            _ => return Err(bad("the request is too long, or did not arrive in time")),
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..len]).map_err(|error| bad(&error.to_string()))?.is_complete() {
            return match request.method {
                Some("GET") => Ok(request.path.unwrap_or_default().into()),
                _ => Err(("405 Method Not Allowed", "only GET is supported".into())),
            };
        }
    }
}

fn seconds_of(target: &str) -> Result<u64, Refusal> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if path != PATH {
        return Err(("404 Not Found", format!("only {PATH}?seconds=N is served")));
    }
    let value = query.split('&').find_map(|parameter| parameter.strip_prefix("seconds="));
    match value.map_or(Ok(DEFAULT_SECONDS), str::parse) {
        Ok(seconds @ 1..=MAX_SECONDS) => Ok(seconds),
        _ => Err((
            "400 Bad Request",
            format!("seconds must be a whole number from 1 to {MAX_SECONDS}"),
        )),
    }
}

fn take_profile(seconds: u64, requests: &Sender<ExcerptRequest>) -> Result<Vec<u8>, Refusal> {
    let (reply, excerpts) = mpsc::channel();
    let request = ExcerptRequest { length: Duration::from_secs(seconds), repeats: false, reply };
    let excerpt = requests.send(request).ok().and_then(|()| excerpts.recv().ok());
    let excerpt = excerpt.ok_or(("503 Service Unavailable", "the recording is over".to_owned()))?;
    let convert = || {
        let input = Input::from_file(excerpt?, "the live profile".into());
        let profile = Profile::load_aggregated(&input, &Default::default())?;
        let mut bytes = Vec::new();
        pprof::write_like_go(&mut bytes, &Selection::new(&profile, None, &Filter::default())?)?;
        anyhow::Ok(Compression::Gzip.compress(&bytes)?)
    };
    convert().map_err(|error| ("500 Internal Server Error", format!("{error:#}")))
}

fn respond(stream: &mut TcpStream, answer: Result<Vec<u8>, Refusal>) -> io::Result<()> {
    // `go tool pprof` shows the text of an error only if the response has this header.
    let (status, headers, body) = match answer {
        Ok(profile) => ("200 OK", "Content-Type: application/octet-stream", profile),
        Err((status, text)) => (
            status,
            "Content-Type: text/plain; charset=utf-8\r\nX-Go-Pprof: 1",
            (text + "\n").into(),
        ),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let response = [head.as_bytes(), &body].concat();
    let deadline = Instant::now() + RESPONSE_TIMEOUT;
    let mut unsent = &response[..];
    while !unsent.is_empty() {
        stream.set_write_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        unsent = &unsent[stream.write(unsent)?..];
    }
    Ok(())
}
