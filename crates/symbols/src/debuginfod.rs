//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that GDB uses too.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use object::Object;
use syscap_base::text;
use ureq::tls::{RootCerts, TlsConfig};

use crate::{Binary, open_regular};

/// An empty file in the cache records that no server has a build id. The record expires after this
/// time.
const MISS_LIFETIME: Duration = Duration::from_secs(600);
const MAX_DOWNLOAD_BYTES: u64 = 8 << 30;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

pub struct Client {
    servers: Vec<Server>,
}

struct Server {
    url: String,
    /// A server that has failed is not asked again.
    has_failed: bool,
}

impl Default for Client {
    fn default() -> Self {
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // A signature policy applies to the URLs after it.
        let mut is_enforcing = false;
        let urls = urls.split_whitespace().filter(|word| {
            if let Some(policy) = word.strip_prefix("ima:") {
                is_enforcing = policy == "enforcing";
                return false;
            }
            if is_enforcing {
                log::warn!("no debug files from {}: ima:enforcing asks for signatures, which syscap cannot check", host(word));
            }
            !is_enforcing
        });
        let with_scheme = |url: &str| {
            format!(
                "{}{}",
                if url.contains("://") { "" } else { "http://" },
                url.trim_end_matches('/')
            )
        };
        let servers = urls.map(|url| Server { url: with_scheme(url), has_failed: false });
        Self { servers: servers.collect() }
    }
}

impl Client {
    /// Fetches the debug file of a binary that has no debug information on this machine.
    pub fn find(&mut self, binary: &Binary) -> Option<Binary> {
        let id = binary
            .build_id()
            .filter(|_| !self.servers.is_empty() && binary.image_with(".debug_info").is_none())?;
        let found = self.find_by_id(id, &binary.path)?;
        // Without the file that `dwz` has moved shared entries to, inlined functions have no names.
        let link =
            found.image.elf().and_then(|elf| Some(hex::encode(elf.gnu_debugaltlink().ok()??.1)));
        let supplement = link.and_then(|id| self.find_by_id(&id, &binary.path));
        Some(
            found.with_same_build_paths(&Vec::from_iter(
                supplement.map(|supplement| supplement.path),
            )),
        )
    }

    /// `binary_path` is for messages.
    fn find_by_id(&mut self, id: &str, binary_path: &Path) -> Option<Binary> {
        let path = cache()?.join(id).join("debuginfo");
        let is_fresh = |stat: &fs::Metadata| {
            stat.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFETIME))
        };
        if fs::metadata(&path).is_ok_and(|stat| stat.len() == 0 && is_fresh(&stat)) {
            return None;
        }
        if let Some(cached) = open(&path, id) {
            return Some(cached);
        }
        for server in self.servers.iter_mut().filter(|server| !server.has_failed) {
            match fetch(&format!("{}/buildid/{id}/debuginfo", server.url), &path, id, binary_path) {
                Ok(Some(fetched)) => return Some(fetched),
                Ok(None) => {}
                Err(error) if error.is::<TooLarge>() => {
                    log::warn!(
                        "the debug file of {} was not fetched: {error}",
                        binary_path.display()
                    );
                    return None;
                }
                Err(error) => {
                    log::warn!("no more debug files from {}: {error:#}", host(&server.url));
                    server.has_failed = true;
                }
            }
        }
        // A server that has failed may have the file.
        if !self.servers.iter().any(|server| server.has_failed) {
            // If the miss cannot be recorded, the only cost is that the servers are asked again.
            let _ = path
                .parent()
                .map(|folder| fs::create_dir_all(folder).and_then(|()| File::create(&path)));
        }
        None
    }
}

/// A server's URL without its credentials.
fn host(server: &str) -> &str {
    server.rsplit('@').next().unwrap_or(server)
}

/// A file exceeds this many bytes.
#[derive(Debug)]
struct TooLarge(u64);

impl std::fmt::Display for TooLarge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "it has more than {}, which is the limit; DEBUGINFOD_MAXSIZE sets that",
            text::bytes(self.0)
        )
    }
}

impl std::error::Error for TooLarge {}

fn cache() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let legacy_cache =
        || Some(variable("HOME")?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let cache_home =
        || variable("XDG_CACHE_HOME").or(variable("HOME").map(|home| home.join(".cache")));
    variable("DEBUGINFOD_CACHE_PATH")
        .or_else(legacy_cache)
        .or_else(|| Some(cache_home()?.join("debuginfod_client")))
}

fn open(path: &Path, id: &str) -> Option<Binary> {
    Binary::open(open_regular(path)?, path, None).filter(|it| it.build_id() == Some(id))
}

/// The proxy that curl would use for `url`, apart from the hosts in `no_proxy`.
fn proxy(url: &str) -> Result<Option<ureq::Proxy>> {
    let own: &[&str] =
        if url.starts_with("https:") { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
    let variable = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_exempt = ureq::Proxy::try_from_env()
        .zip(url.parse().ok())
        .is_some_and(|(proxy, uri)| proxy.is_no_proxy(&uri));
    let address =
        own.iter().chain(&["all_proxy", "ALL_PROXY"]).find_map(variable).filter(|_| !is_exempt);
    Ok(address.map(|address| ureq::Proxy::new(&address)).transpose()?)
}

/// Opens a URL. Returns `None` if there is no such file.
fn request(url: &str) -> Result<Option<Box<dyn Read>>> {
    if let Some(path) = url.strip_prefix("file://") {
        return Ok(open_regular(Path::new(path)).map(|file| Box::new(file) as _));
    }
    let seconds = |name, default| {
        let given = std::env::var(name).ok().and_then(|text| text.parse::<u32>().ok());
        Some(Duration::from_secs(given.unwrap_or(default).into())).filter(|it| !it.is_zero())
    };
    let timeout = seconds("DEBUGINFOD_TIMEOUT", 15);
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(timeout)
        .timeout_recv_response(timeout)
        .timeout_global(seconds("DEBUGINFOD_MAXTIME", 120));
    let mut request = ureq::Agent::from(config.proxy(proxy(url)?).build()).get(url);
    if let Some(path) = std::env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|path| !path.is_empty())
    {
        let headers = fs::read(path).context("cannot read DEBUGINFOD_HEADERS_FILE")?;
        for (name, value) in text::decode(&headers).lines().filter_map(|line| line.split_once(':'))
        {
            request = request.header(name.trim(), value.trim());
        }
    }
    match request.call() {
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        response => Ok(Some(Box::new(response?.into_body().into_reader()))),
    }
}

/// Downloads a debug file to `path`. Returns `None` if the server does not have it.
fn fetch(url: &str, path: &Path, id: &str, binary_path: &Path) -> Result<Option<Binary>> {
    let Some(mut body) = request(url)? else { return Ok(None) };
    let max_size = std::env::var("DEBUGINFOD_MAXSIZE").ok().and_then(|text| text.parse().ok());
    let max_size = max_size.filter(|&size| size > 0).unwrap_or(MAX_DOWNLOAD_BYTES);
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let (mut size, mut next_progress) = (0, Instant::now());
    while let len @ 1.. = io::copy(&mut (&mut body).take(256 << 10), &mut file)? {
        size += len;
        ensure!(size <= max_size, TooLarge(max_size));
        if io::stderr().is_terminal() && Instant::now() >= next_progress {
            next_progress = Instant::now() + PROGRESS_INTERVAL;
            log::warn!(
                "fetching the debug file of {}: {}",
                binary_path.display(),
                text::bytes(size)
            );
        }
    }
    ensure!(
        open(file.path(), id).is_some(),
        "what it sent is not the debug file of {}",
        binary_path.display()
    );
    file.persist(path)?;
    Ok(open(path, id))
}
