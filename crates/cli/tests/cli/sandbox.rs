//! A folder in which a test builds programs and runs shell commands, with `syscap` on the path.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::folded::Folded;

const NOBODY: u32 = 65534;

pub struct Sandbox {
    folder: TempDir,
    user: Option<u32>,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), user: None }
    }

    /// One whose commands run without privilege: as `nobody` if the tests run as root.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        // That user may not be able to reach the checkout.
        sandbox.run(&format!("cp {} . && cp -r $FIXTURES fixtures", env!("CARGO_BIN_EXE_syscap")));
        sandbox.user = rustix::process::geteuid().is_root().then_some(NOBODY);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Compiles a fixture without frame pointers to `output`.
    pub fn build_as(&self, output: &str, source: &str, flags: &str) -> &Self {
        // `scripts/test-aarch64` sets the two variables.
        let compiler = if source.ends_with(".cpp") { "g++" } else { "gcc" };
        self.run(&format!(
            "${{FIXTURE_TOOLS-}}{compiler} ${{FIXTURE_FLAGS-}} -O2 -g -fomit-frame-pointer $FIXTURES/{source} -o {output} {flags}"
        ));
        self
    }

    /// Compiles `NAME.c` to `NAME`.
    pub fn build(&self, name: &str) -> &Self {
        self.build_as(name, &format!("{name}.c"), "-pthread")
    }

    /// Compiles a C program against the library, as installed by its own script.
    pub fn build_client(&self, output: &str, source: &str, flags: &str) -> &Self {
        let prefix = Self::libraries().join("prefix");
        let linking = if flags == "--static" { flags } else { "" };
        let how = format!(
            "$(PKG_CONFIG_PATH={}/lib/pkgconfig pkg-config --cflags --libs syscap {linking})",
            prefix.display()
        );
        self.build_as(output, source, &format!("-pthread {flags} {how}"))
    }

    /// Compiles `NAME.rs` to `NAME-rs` against the `syscap` crate, and copies the crate's examples here.
    pub fn build_rust_client(&self, name: &str) -> &Self {
        self.run(&format!(
            "built={}/release; cp $built/examples/{{frames,bridges,interpreter}} .
             rustc -O -g --edition 2024 $FIXTURES/{name}.rs -o {name}-rs -L $built/deps --extern syscap=$built/libsyscap.rlib",
            Self::libraries().display()
        ));
        self
    }

    /// Builds the libraries once, in a folder of their own.
    fn libraries() -> &'static Path {
        static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
            let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libraries");
            Sandbox::new().run(&format!(
                "cd $FIXTURES/../../../..; export CARGO_TARGET_DIR={}
                 scripts/install-c-library $CARGO_TARGET_DIR/prefix
                 cargo build --locked --release -p syscap --all-features --lib --examples",
                folder.display()
            ));
            folder
        });
        &FOLDER
    }

    fn shell(&self, script: &str) -> Command {
        let built = Path::new(env!("CARGO_BIN_EXE_syscap")).parent().unwrap().display();
        let (here, path) = (self.folder.path().display(), std::env::var("PATH").unwrap());
        let fixtures = match self.user {
            Some(_) => self.path("fixtures"),
            None => Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"),
        };
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(self.folder.path()).stdin(Stdio::null());
        shell.env("PATH", format!("{here}:{built}:{path}")).env("FIXTURES", fixtures);
        for variable in ["COLUMNS", "LINES", "CLICOLOR_FORCE", "DEBUGINFOD_URLS"] {
            shell.env_remove(variable);
        }
        // No test may reach the machine's own bus.
        shell.env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={here}/no-bus"));
        if let Some(user) = self.user {
            shell.uid(user).gid(user);
        }
        shell
    }

    pub fn try_run(&self, script: &str) -> Outcome {
        let output = self.shell(script).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: status_of(output.status),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Returns the standard output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.try_run(script);
        assert_eq!(outcome.status, 0, "{script}\n{}", outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("syscap {arguments} --json"))).unwrap()
    }

    /// The stacks of `capture.syscap`, or of the file in `arguments`.
    #[track_caller]
    pub fn folded(&self, arguments: &str) -> Folded {
        Folded::parse(&self.run(&format!("syscap export --format folded -o - {arguments}")))
    }

    #[track_caller]
    pub fn record(&self, arguments: &str) -> Folded {
        self.run(&format!("syscap record -q {arguments}"));
        self.folded("")
    }

    /// Starts a script in a process group of its own, and waits for its first line of output.
    pub fn start(&self, script: &str) -> Job {
        let mut shell = self.shell(script);
        let child = shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut job = Job { child, output };
        assert_ne!(job.line(), "", "{script} said nothing");
        job
    }

    /// Waits until a recording that is going on has flushed more than `samples` samples.
    pub fn wait_for_samples(&self, samples: u64) -> u64 {
        let flushed = || {
            let info: Value =
                serde_json::from_str(&self.try_run("syscap info --json").stdout).ok()?;
            info["frames"]["sample"].as_u64().filter(|&flushed| flushed > samples)
        };
        eventually(flushed)
    }
}

#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = check() {
            return result;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn status_of(status: std::process::ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

/// A script that is running. The fixtures end when their standard input closes.
pub struct Job {
    child: Child,
    output: BufReader<std::process::ChildStdout>,
}

impl Job {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send_line(&mut self) -> &mut Self {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        self
    }

    pub fn close_input(&mut self) -> &mut Self {
        self.child.stdin = None;
        self
    }

    /// Leaves its standard input as it is.
    pub fn wait(&mut self) -> i32 {
        status_of(eventually(|| self.child.try_wait().unwrap()))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The first row of a JSON table whose `name` is `name`.
#[track_caller]
pub fn row<'a>(table: &'a Value, name: &str) -> &'a Value {
    let found = table.as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {table:#}"))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value / expected - 1.0).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}
