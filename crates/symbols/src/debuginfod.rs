//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that GDB uses too.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use syscap_base::text;
use ureq::tls::{RootCerts, TlsConfig};

use crate::{Binary, open_regular};

/// An empty file in the cache records that no server has a build id. The record expires after this
/// time.
const MISS_LIFETIME: Duration = Duration::from_secs(600);
const MAX_DOWNLOAD_BYTES: u64 = 8 << 30;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

pub struct Client {
    /// The servers to ask. A server that fails is removed.
    servers: Vec<String>,
}

impl Default for Client {
    fn default() -> Self {
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // elfutils allows signature policies, such as `ima:enforcing`, among the URLs.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let with_scheme = |url: &str| {
            format!(
                "{}{}",
                if url.contains("://") { "" } else { "http://" },
                url.trim_end_matches('/')
            )
        };
        Self { servers: urls.map(with_scheme).collect() }
    }
}

impl Client {
    /// Fetches the debug file of a binary that has no debug information on this machine.
    pub fn find(&mut self, binary: &Binary) -> Option<Binary> {
        let id = binary
            .build_id()
            .filter(|_| !self.servers.is_empty() && binary.image_with(".debug_info").is_none())?;
        let path = cache()?.join(id).join("debuginfo");
        let is_fresh = |stat: &fs::Metadata| {
            stat.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFETIME))
        };
        if fs::metadata(&path).is_ok_and(|stat| stat.len() == 0 && is_fresh(&stat)) {
            return None;
        }
        let mut found = open(&path, id);
        let mut failed_servers = Vec::new();
        for server in &self.servers {
            if found.is_some() {
                break;
            }
            match fetch(&format!("{server}/buildid/{id}/debuginfo"), &path, id, &binary.path) {
                Ok(fetched) => found = fetched,
                Err(error) => {
                    // Credentials in the URL stay out of the message.
                    let host = server.rsplit('@').next().unwrap_or(server);
                    log::warn!("no more debug files from {host}: {error:#}");
                    failed_servers.push(server.clone());
                }
            }
        }
        self.servers.retain(|server| !failed_servers.contains(server));
        if found.is_none() && failed_servers.is_empty() {
            // If the miss cannot be recorded, the only cost is that the servers are asked again.
            let _ = path
                .parent()
                .map(|folder| fs::create_dir_all(folder).and_then(|()| File::create(&path)));
        }
        found
    }
}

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

/// Downloads a debug file to `path`. Returns `None` if the server does not have it.
fn fetch(url: &str, path: &Path, id: &str, binary_path: &Path) -> Result<Option<Binary>> {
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
    let body = match ureq::Agent::from(config.build()).get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(None),
        response => response?.into_body(),
    };
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let (mut file, mut body) = (tempfile::NamedTempFile::new_in(folder)?, body.into_reader());
    let (mut size, mut next_progress) = (0, Instant::now());
    while let len @ 1.. = io::copy(&mut (&mut body).take(256 << 10), &mut file)? {
        size += len;
        ensure!(
            size <= MAX_DOWNLOAD_BYTES,
            "its file for {} has more than {}",
            binary_path.display(),
            text::bytes(MAX_DOWNLOAD_BYTES)
        );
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
