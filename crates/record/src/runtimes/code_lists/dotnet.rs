//! Makes .NET write a perf map, through its diagnostics socket. The commands exist from .NET 8 on.
//!
//! Each connection carries one command and its reply. Both start with a header of 20 bytes: a magic
//! string, the total length, a command set, a command and two spare bytes.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use syscap_base::procfs;
use syscap_format::Pid;
use syscap_symbols::file_contains;

use super::temp_folder::{TempFolder, has_open};
use crate::runtimes::invocation::variables_of;
use crate::runtimes::list_files::{FOLDER, perf_map_name};

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = 20;
/// Each is a command set and a command.
const ENABLE_PERF_MAP: [u8; 2] = [0x04, 0x05];
const DISABLE_PERF_MAP: [u8; 2] = [0x04, 0x06];
const SUCCESS: [u8; 2] = [0xFF, 0x00];
/// The argument that asks for a perf map without a jitdump.
const PERF_MAP_ONLY: u32 = 3;

const ENABLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The runtime carries out the command even if nobody waits for its reply.
const DISABLE_TIMEOUT: Duration = Duration::from_millis(100);
/// While a perf map is on, early releases of .NET 10 can deadlock with their garbage collector. This
/// is the first that is known to have the fix.
const FIRST_SAFE_PATCH: u32 = 12;
const REMEDY: &str = "start it with DOTNET_PerfMapEnabled=3 in its environment";

/// Whether a process with these threads has a runtime that has finished starting. Before that, the
/// command can crash it.
pub(super) fn has_started(threads: &[String]) -> bool {
    threads.iter().any(|name| name == ".NET Finalizer")
}

/// A runtime that is writing a perf map. Dropping this stops it, and removes the map.
pub(super) struct PerfMapSession {
    socket_folder: TempFolder,
    socket: String,
    map_folder: TempFolder,
    inner_pid: Pid,
}

impl PerfMapSession {
    /// Returns `None` if the runtime writes a map already. `library` is the file of the runtime. An
    /// error is a clause that can follow "because".
    pub fn start(pid: Pid, library: &Path) -> Result<Option<Self>> {
        let variables = variables_of(pid).context("it belongs to another user")?;
        let variable = |name: &str| variables.get(OsStr::new(name)).filter(|it| !it.is_empty());
        let setting = |name| {
            ["DOTNET_", "COMPlus_"].iter().find_map(|prefix| variable(&format!("{prefix}{name}")))
        };
        ensure!(
            setting("PerfMapJitDumpPath").is_none_or(|path| Path::new(path) == Path::new(FOLDER))
                || setting("PerfMapEnabled").is_some_and(|value| value == "1" || value == "2"),
            "DOTNET_PerfMapJitDumpPath moves its list out of /tmp; start it without that variable"
        );
        let open = |path: &Path| {
            TempFolder::open(pid, path)
                .with_context(|| format!("its {} cannot be reached", path.display()))
        };
        let map_folder = open(FOLDER.as_ref())?;
        let inner_pid = procfs::inner_pid(pid).unwrap_or(pid);
        if setting("PerfMapEnabled").is_some_and(|value| value != "0")
            || has_open(pid, &perf_map_name(inner_pid))
        {
            return Ok(None);
        }
        ensure!(
            !can_deadlock(library),
            "listing them can deadlock this release of .NET 10; update it to \
             10.0.{FIRST_SAFE_PATCH} or later"
        );

        let socket_folder = open(&variable("TMPDIR").map_or(FOLDER.into(), PathBuf::from))?;
        let start_ticks = procfs::start_ticks(pid).context("it has exited")?;
        let socket = format!("dotnet-diagnostic-{inner_pid}-{start_ticks}-socket");
        ensure!(
            socket_folder.metadata(&socket).is_some(),
            "it has no diagnostics socket; {REMEDY}"
        );
        let name = perf_map_name(inner_pid);
        ensure!(
            map_folder.metadata(&name).is_none(),
            "it would overwrite {FOLDER}/{name}; remove that file"
        );
        let session = Self { socket_folder, socket, map_folder, inner_pid };
        match session.send(ENABLE_PERF_MAP, &PERF_MAP_ONLY.to_le_bytes(), ENABLE_TIMEOUT) {
            Ok(true) => Ok(Some(session)),
            Ok(false) => bail!("it takes that request only from .NET 8 on; {REMEDY}"),
            Err(error) => bail!("its diagnostics socket failed ({error}); {REMEDY}"),
        }
    }

    /// Returns whether the runtime has carried out the command.
    fn send(&self, command: [u8; 2], payload: &[u8], timeout: Duration) -> io::Result<bool> {
        let mut stream = self.socket_folder.connect(&self.socket, timeout)?;
        let len = (HEADER_BYTES + payload.len()) as u16;
        stream.write_all(&[&MAGIC[..], &len.to_le_bytes(), &command, &[0; 2], payload].concat())?;
        // The header is followed by an error code.
        let mut reply = [0; HEADER_BYTES + 4];
        stream.read_exact(&mut reply)?;
        Ok(reply[16..18] == SUCCESS && reply[HEADER_BYTES..] == [0; 4])
    }
}

impl Drop for PerfMapSession {
    fn drop(&mut self) {
        // This fails if the process has exited.
        let _ = self.send(DISABLE_PERF_MAP, &[], DISABLE_TIMEOUT);
        self.map_folder.remove(&perf_map_name(self.inner_pid));
        // .NET 8 writes this file too.
        self.map_folder.remove(&format!("perfinfo-{}.map", self.inner_pid));
    }
}

/// The library's version string has the patch number and then two digits of the year, as in
/// `10.0.1226.42308` for 10.0.12.
fn can_deadlock(library: &Path) -> bool {
    let has_version =
        |start: &str| file_contains(library, format!("@(#)Version {start}").as_bytes());
    let is_release = |patch: u32| {
        [25, 26].iter().any(|year| has_version(&format!("10.0.{}.", patch * 100 + year)))
    };
    has_version("10.0.") && (0..FIRST_SAFE_PATCH).any(is_release)
}
