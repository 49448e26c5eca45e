//! Runs a test's shell scripts, each in its own process group and under a time limit.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

/// The limit on each script and each wait. It catches hangs, and says nothing about speed.
pub const TIME_LIMIT: Duration = Duration::from_secs(180);

/// The exit status and output of a script.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// As in a shell, death by a signal gives 128 plus the signal's number.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A process group that holds only what one script starts.
struct ProcessGroup {
    /// This process exits at once, and is reaped only on drop. Until then the kernel cannot reuse
    /// the group's id, so a signal to the group never reaches an unrelated process.
    leader: Child,
}

impl ProcessGroup {
    /// Starts `command` in a new group, with no signal ignored or blocked.
    fn spawn(command: &mut Command) -> (Self, Child) {
        let group = Self { leader: Command::new("true").process_group(0).spawn().unwrap() };
        command.process_group(group.leader.id() as i32);
        // SAFETY: `reset_signals` only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(reset_signals) };
        (group, command.spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(&self.leader), signal).unwrap();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.leader.wait();
    }
}

/// Gives every signal its default action, and unblocks it.
///
/// Ignored and blocked signals survive exec. Without this, scripts would ignore SIGINT and SIGQUIT
/// when the suite runs in the background, and SIGHUP when it runs under `nohup`.
fn reset_signals() -> io::Result<()> {
    const SIGSET_BYTES: usize = 8;
    // Zeros are both the kernel's `sigaction` for `SIG_DFL` and an empty signal set.
    let zeros = [0_u64; 4];
    let no_output = ptr::null_mut::<u64>();
    // These are raw system calls because glibc refuses to touch the two signals that it reserves.
    for signal in 1..=64 {
        // SAFETY: The kernel reads at most 32 bytes, and writes none. The call fails only for
        // SIGKILL and SIGSTOP, which cannot be ignored.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, zeros.as_ptr(), no_output, SIGSET_BYTES)
        };
    }
    // SAFETY: The kernel reads 8 bytes, and writes none.
    let result = unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            zeros.as_ptr(),
            no_output,
            SIGSET_BYTES,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

/// Runs `shell`, which executes `script`, until it has exited and its output has closed.
#[track_caller]
pub fn run(mut shell: Command, script: &str, time_limit: Duration) -> Outcome {
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (group, child) = ProcessGroup::spawn(&mut shell);
    let (sender, outcomes) = mpsc::channel();
    thread::spawn(move || {
        let output = child.wait_with_output().unwrap();
        // Nobody is listening if the test has already failed.
        let _ = sender.send(Outcome {
            status: shell_status(output.status),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        });
    });
    if let Ok(outcome) = outcomes.recv_timeout(time_limit) {
        return outcome;
    }
    group.signal(Signal::KILL);
    // A process that has left the group may keep the output open, so this wait is limited too.
    let outcome = outcomes.recv_timeout(Duration::from_secs(5));
    let stderr = outcome.map(|outcome| outcome.stderr).unwrap_or_default();
    panic!("this script did not finish within {time_limit:?}:\n{script}\n{stderr}");
}

/// Calls `check` until it returns a value, or until `time_limit` has passed.
fn poll<T>(time_limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < time_limit {
        if let Some(value) = check() {
            return Some(value);
        }
        let pause = start.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
    None
}

/// Calls `check` until it returns a value. The test fails if that takes too long.
#[track_caller]
pub fn eventually<T>(check: impl FnMut() -> Option<T>) -> T {
    poll(TIME_LIMIT, check).expect("the condition did not come true within the time limit")
}

/// A script that runs in the background. Dropping the job kills its process group.
pub struct Job {
    group: ProcessGroup,
    child: Child,
    lines: Receiver<String>,
    script: String,
    time_limit: Duration,
}

impl Job {
    /// Starts `shell`, which executes `script`.
    pub fn start(mut shell: Command, script: &str, time_limit: Duration) -> Self {
        shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (group, mut child) = ProcessGroup::spawn(&mut shell);
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            loop {
                let mut line = String::new();
                if stdout.read_line(&mut line).unwrap() == 0 || sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self { group, child, lines, script: script.into(), time_limit }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the next line of output with its newline, or `""` once the output has closed.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        match self.lines.recv_timeout(self.time_limit) {
            Ok(line) => line,
            Err(RecvTimeoutError::Disconnected) => String::new(),
            Err(RecvTimeoutError::Timeout) => self.fail("did not print a line"),
        }
    }

    /// Sends a signal to the script's own process.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGSTOP to the script's own process, and waits until all its threads have stopped.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let pid = Pid::from_child(&self.child);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        let stopped = || rustix::process::waitid(WaitId::Pid(pid), options).unwrap();
        if poll(self.time_limit, stopped).is_none() {
            self.fail("did not stop");
        }
    }

    /// Sends a signal to the script and all that it has started, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        self.group.signal(signal);
    }

    /// Writes an empty line to the script's standard input.
    pub fn send_line(&mut self) -> &mut Self {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        self
    }

    /// Closes the script's standard input, which makes the interactive fixtures exit.
    pub fn close_input(&mut self) -> &mut Self {
        self.child.stdin = None;
        self
    }

    /// Returns the script's exit status. Unlike `Child::wait`, this leaves standard input open.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        match poll(self.time_limit, || self.child.try_wait().unwrap()) {
            Some(status) => shell_status(status),
            None => self.fail("did not finish"),
        }
    }

    #[track_caller]
    fn fail(&self, problem: &str) -> ! {
        panic!("this script {problem} within {:?}:\n{}", self.time_limit, self.script);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.group.signal(Signal::KILL);
        // The script may have left the group, or may have been reaped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
