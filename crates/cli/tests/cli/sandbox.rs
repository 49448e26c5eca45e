//! A temporary directory in which a test builds programs and runs scripts, with `syscap` on the path.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::folded::Folded;
use crate::process::{self, Job, Outcome, TIME_LIMIT, eventually};

const NOBODY: u32 = 65534;

/// The time limit for the release build of the client libraries.
const LIBRARY_BUILD_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Scripts do not inherit these variables, which change what syscap or a profiled runtime does.
const REMOVED_VARIABLES: [&str; 8] = [
    "COLUMNS",
    "LINES",
    "CLICOLOR_FORCE",
    "NO_COLOR",
    "DEBUGINFOD_URLS",
    "NODE_OPTIONS",
    "NODE_EXTRA_CA_CERTS",
    "JAVA_TOOL_OPTIONS",
];

pub struct Sandbox {
    folder: TempDir,
    /// The user that scripts run as, if that is not the user who runs the tests.
    user: Option<u32>,
    time_limit: Duration,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), user: None, time_limit: TIME_LIMIT }
    }

    /// Creates a sandbox whose scripts run without privilege: as `nobody` if the tests run as root.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        // That user may not be able to reach the checkout.
        sandbox.run(&format!("cp {} . && cp -r $FIXTURES fixtures", env!("CARGO_BIN_EXE_syscap")));
        sandbox.user = rustix::process::geteuid().is_root().then_some(NOBODY);
        sandbox
    }

    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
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

    /// Compiles a C program against the C library that `scripts/install-c-library` installs.
    pub fn build_client(&self, output: &str, source: &str, flags: &str) -> &Self {
        let prefix = Self::libraries().join("prefix");
        let linking = if flags == "--static" { flags } else { "" };
        let library_flags = format!(
            "$(PKG_CONFIG_PATH={}/lib/pkgconfig pkg-config --cflags --libs syscap {linking})",
            prefix.display()
        );
        self.build_as(output, source, &format!("-pthread {flags} {library_flags}"))
    }

    /// Compiles `NAME.rs` to `NAME-rs` against the `syscap` crate, and copies the crate's examples here.
    pub fn build_rust_client(&self, name: &str) -> &Self {
        self.run(&format!(
            "built={}/release; cp $built/examples/{{frames,bridges,interpreter,requests}} .
             rustc -O -g --edition 2024 $FIXTURES/{name}.rs -o {name}-rs -L $built/deps --extern syscap=$built/libsyscap.rlib",
            Self::libraries().display()
        ));
        self
    }

    /// Builds the C and Rust client libraries once, and returns their target directory.
    fn libraries() -> &'static Path {
        static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
            let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libraries");
            Sandbox::new().with_time_limit(LIBRARY_BUILD_TIME_LIMIT).run(&format!(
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
        let here = self.folder.path().display();
        let path = std::env::var("PATH").unwrap();
        let fixtures = match self.user {
            Some(_) => self.path("fixtures"),
            None => Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"),
        };
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(self.folder.path());
        shell.env("PATH", format!("{here}:{built}:{path}")).env("FIXTURES", fixtures);
        for variable in REMOVED_VARIABLES {
            shell.env_remove(variable);
        }
        // All tests share one cache, so that Go compiles its standard library only once.
        shell.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache"));
        // No test may reach the machine's own D-Bus.
        shell.env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={here}/no-bus"));
        if let Some(user) = self.user {
            shell.uid(user).gid(user);
        }
        shell
    }

    /// Runs a script with `bash -e`. The test fails only if the script passes the time limit.
    #[track_caller]
    pub fn try_run(&self, script: &str) -> Outcome {
        process::run(self.shell(script), script, self.time_limit)
    }

    /// Returns the standard output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.try_run(script);
        assert_eq!(outcome.status, 0, "{script}\n{}", outcome.stderr);
        outcome.stdout
    }

    /// Runs a syscap command with `--json`, and parses its output.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("syscap {arguments} --json"))).unwrap()
    }

    /// Returns the stacks of `capture.syscap`, or of the file that `arguments` names.
    ///
    /// The test fails if there are no samples, since most checks would hold for an empty profile.
    #[track_caller]
    pub fn folded(&self, arguments: &str) -> Folded {
        let stacks = self.folded_or_empty(arguments);
        assert!(stacks.sampled() > 0.0, "`syscap export {arguments}` has no samples: {stacks:#?}");
        stacks
    }

    /// Like [`folded`](Self::folded), but accepts a profile without samples.
    #[track_caller]
    pub fn folded_or_empty(&self, arguments: &str) -> Folded {
        Folded::parse(&self.run(&format!("syscap export --format folded -o - {arguments}")))
    }

    /// Runs `syscap record`, which must succeed.
    #[track_caller]
    pub fn record(&self, arguments: &str) {
        self.run(&format!("syscap record -q {arguments}"));
    }

    /// Runs `syscap record`, and returns the stacks. The test fails if there are no samples.
    #[track_caller]
    pub fn profile(&self, arguments: &str) -> Folded {
        self.record(arguments);
        self.folded("")
    }

    /// Starts a script in the background, and waits for its first line of output.
    #[track_caller]
    pub fn start(&self, script: &str) -> Job {
        let mut job = Job::start(self.shell(script), script, self.time_limit);
        assert_ne!(job.read_line(), "", "this script printed nothing:\n{script}");
        job
    }

    /// Waits until a running recorder has flushed more than `samples` samples, and returns the count.
    #[track_caller]
    pub fn wait_for_samples(&self, samples: u64) -> u64 {
        eventually(|| {
            let info: Value =
                serde_json::from_str(&self.try_run("syscap info --json").stdout).ok()?;
            info["frames"]["sample"].as_u64().filter(|&flushed| flushed > samples)
        })
    }
}

/// Fails the test unless the kernel restricts ordinary users at least as much as `level` does.
#[track_caller]
pub fn require_perf_event_paranoid(level: i32) {
    let setting = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let actual: i32 = setting.trim().parse().unwrap();
    assert!(actual >= level, "this test needs kernel.perf_event_paranoid >= {level}, not {actual}");
}
