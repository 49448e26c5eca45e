//! Tells the launcher library which options to add to the runtime that it is loaded into.
//!
//! The runtime waits for the answer, and choosing it means searching large files. So the server has
//! a thread of its own. [`syscap_rt::launcher`] describes the protocol.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::io::Errno;
use syscap_format::Pid;
use syscap_rt::launcher::{self, ADDED_VARIABLE, RECORDER_VARIABLE};

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::launch_log::LaunchLog;
use super::{list_files, options};
use crate::preload;

/// The pause after a failure to accept a connection, as when descriptors have run out.
const RETRY_DELAY: Duration = Duration::from_millis(10);

pub(super) struct OptionServer {
    library: PathBuf,
    socket_name: String,
    listener: UnixListener,
    thread: Option<JoinHandle<()>>,
}

impl OptionServer {
    pub fn start(log: LaunchLog) -> Result<Self> {
        let library = preload::install(&preload::LAUNCHER)?;
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let socket_name = format!("syscap-{}", hex::encode(random));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket_name)?)?;
        let shared = listener.try_clone()?;
        let thread = std::thread::Builder::new()
            .name("syscap-options".into())
            .spawn(move || serve(&shared, &log))?;
        Ok(Self { library, socket_name, listener, thread: Some(thread) })
    }

    pub fn prepare(&self, command: &mut Command) {
        preload::add_to_command(command, &self.library, false);
        command.env(OsStr::from_bytes(RECORDER_VARIABLE.to_bytes()), &self.socket_name);
    }
}

impl Drop for OptionServer {
    fn drop(&mut self) {
        // This refuses new connections, and makes `accept` fail once it has returned the others.
        if rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Read).is_ok()
            && let Some(thread) = self.thread.take()
        {
            // A thread that panicked has printed why.
            let _ = thread.join();
        }
    }
}

fn serve(listener: &UnixListener, log: &LaunchLog) {
    loop {
        match listener.accept() {
            Ok((stream, _)) => _ = answer(stream, log),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return,
            Err(_) => std::thread::sleep(RETRY_DELAY),
        }
    }
}

/// Returns `None` if the peer got no answer, and so runs unchanged.
fn answer(mut stream: UnixStream, log: &LaunchLog) -> Option<()> {
    let peer = rustix::net::sockopt::socket_peercred(&stream).ok()?;
    let pid = Pid(peer.pid.as_raw_nonzero().get());
    let invocation = Invocation::of_process(pid)?;
    let mut added = match check_surroundings(pid, peer.uid) {
        Ok(()) => options::choose(&invocation),
        Err(reason) => options::refusal(invocation.runtime, &reason),
    };
    if let Some(note) = added.note.take() {
        log.add_note(note);
    }
    // The answer is far smaller than the socket's buffer, so this does not block.
    stream.write_all(&encode(&added, pid)).ok()?;
    log.add_file(added.list_file?, pid);
    Some(())
}

/// Checks that what the recorder finds out about files holds for the process too, and that the
/// recorder will be able to remove its list.
fn check_surroundings(pid: Pid, user: rustix::process::Uid) -> Result<()> {
    ensure!(user == rustix::process::geteuid(), "it runs as another user; run syscap as that user");
    let identity = |path: String| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_shared =
        |entry| identity(format!("/proc/{pid}/{entry}")) == identity(format!("/proc/self/{entry}"));
    ensure!(
        ["root", "ns/mnt", "ns/pid"].into_iter().all(is_shared),
        "it runs in a container or a sandbox; run syscap there too"
    );
    Ok(())
}

fn encode(added: &AddedOptions, pid: Pid) -> Vec<u8> {
    let mut answer = Vec::new();
    let mut push = |tag: u8, text: &[u8]| answer.extend([&[tag], text, &[0]].concat());
    if added.follows_subcommand {
        push(launcher::AFTER_SUBCOMMAND, b"");
    }
    for option in &added.options {
        push(launcher::OPTION, option.as_bytes());
    }
    if !added.variables.is_empty() {
        let mut marker = format!("{}={pid}", ADDED_VARIABLE.to_string_lossy());
        for (name, value) in &added.variables {
            push(launcher::VARIABLE, format!("{name}={value}").as_bytes());
            marker.extend([":", name]);
        }
        push(launcher::VARIABLE, marker.as_bytes());
    }
    if let Some(script) = &added.script {
        push(launcher::READS, script.as_os_str().as_bytes());
    }
    if added.list_file.is_some() {
        push(launcher::WRITES, list_files::FOLDER.as_bytes());
    }
    push(launcher::END, b"");
    answer
}
