//! Runs and measures shell commands in a temporary folder.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

pub struct WorkDir(TempDir);

/// The resource usage of a process, including the children that it waited for.
pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

impl WorkDir {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn machine(&self) -> Result<String> {
        let model = self.output("grep -m1 'model name' /proc/cpuinfo | cut -d: -f2")?;
        let cpus = std::thread::available_parallelism()?;
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let perf = self.output("perf --version")?;
        Ok(format!("{cpus} CPUs of {}, Linux {release}, {}", model.trim(), perf.trim()))
    }

    /// Prepares a shell for `script`, with the release binaries on `PATH` and the sources in
    /// `$CRATES`.
    pub fn shell(&self, script: &str) -> Result<Command> {
        let built = std::env::current_exe()?.parent().context("no folder")?.display().to_string();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.0.path()).stdin(Stdio::null());
        shell.env("PATH", format!("{built}:{}", std::env::var("PATH")?));
        shell.env("CRATES", Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        Ok(shell)
    }

    pub fn output(&self, script: &str) -> Result<String> {
        let output = self.shell(script)?.output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Compiles a program against the C library.
    pub fn build_client(&self, output: &str, source: &str) -> Result<String> {
        self.output(&format!(
            "$CRATES/../scripts/install-c-library prefix; export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
             gcc -O2 $CRATES/bench/programs/{source} -o {output} $(pkg-config --cflags --libs syscap)"
        ))
    }

    /// Starts one command, whose output is dropped.
    pub fn start(&self, command: &str) -> Result<Child> {
        Ok(self.shell(&format!("exec {command} >/dev/null 2>&1"))?.spawn()?)
    }

    /// The wall time of one command.
    pub fn seconds(&self, command: &str) -> Result<f64> {
        let start = Instant::now();
        ensure!(self.start(command)?.wait()?.success(), "{command} failed");
        Ok(start.elapsed().as_secs_f64())
    }

    /// The wall time of one command, and its resource usage.
    pub fn usage(&self, command: &str) -> Result<(f64, Usage)> {
        let start = Instant::now();
        let mut child = self.start(command)?;
        let usage = wait_for_usage(&child)?;
        child.wait()?;
        Ok((start.elapsed().as_secs_f64(), usage))
    }

    /// A figure from the header of the report on `capture.syscap`.
    pub fn report_figure(&self, name: &str) -> Result<f64> {
        self.report_trust()?[name].as_f64().context("the report lacks a figure")
    }

    /// All figures of the report's header.
    pub fn report_trust(&self) -> Result<Value> {
        let report: Value = serde_json::from_str(&self.output("syscap report --json --limit 1")?)?;
        Ok(report["trust"].clone())
    }

    /// The users to measure as. Each has a title, and the command prefix that runs `./syscap` as
    /// it.
    pub fn users(&self) -> Result<Vec<(&'static str, &'static str)>> {
        const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
        self.output("cp -f $(command -v syscap) .; chmod 777 .")?;
        Ok(if rustix::process::geteuid().is_root() {
            vec![("ordinary user", NOBODY), ("root", "")]
        } else {
            vec![("ordinary user", "")]
        })
    }

    pub fn size(&self, name: &str) -> Result<f64> {
        Ok(std::fs::metadata(self.path(name))?.len() as f64)
    }
}

/// Waits for `child` to end without reaping it, so that its usage is not added to this process's.
pub fn wait_for_usage(child: &Child) -> Result<Usage> {
    // SAFETY: both structures are plain data that the call fills in. Only the raw system call takes
    // the last argument.
    let (result, status, usage) = unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let options = libc::WEXITED | libc::WNOWAIT;
        let result = libc::syscall(
            libc::SYS_waitid,
            libc::P_PID,
            child.id(),
            &mut info,
            options,
            &mut usage,
        );
        (result, info.si_status(), usage)
    };
    ensure!(result == 0 && status == 0, "a command failed with status {status}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu_seconds = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    Ok(Usage { cpu_seconds, peak_megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6 })
}
