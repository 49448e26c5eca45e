//! The command starts and ends as it does without the recorder, and the capture stays readable
//! however the command or the recorder ends.

use std::time::Duration;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::assertions::assert_contains;
use crate::process::{Job, eventually};
use crate::sandbox::Sandbox;

#[test]
fn the_recorder_exits_with_the_commands_status() {
    let sandbox = Sandbox::new();
    sandbox.build("chain");
    for (ending, status) in [("exit 3", 3), ("kill -ABRT $$", 134), ("kill -KILL $$", 137)] {
        assert_eq!(
            sandbox.try_run(&format!("syscap record sh -c './chain; {ending}'")).status,
            status
        );
        let info = sandbox.json("info");
        assert_eq!(
            (&info["damaged"], &info["recordings"][0]["exit_status"]),
            (&false.into(), &status.into())
        );
        sandbox.folded("").assert_mostly("main;a;b;spin");
    }
}

#[test]
fn a_command_that_cannot_start_leaves_the_last_capture_alone() {
    let sandbox = Sandbox::new();
    sandbox.run("echo precious > capture.syscap; touch plain");
    let failures = [
        ("no-such-program", 127, "cannot run no-such-program"),
        ("./plain", 126, "Permission denied"),
        ("-o no/folder.syscap true", 125, "cannot create no/folder.syscap: No such file"),
        ("-p 999999999", 125, "there is no process 999999999"),
        ("--no-such-flag true", 125, "--no-such-flag"),
    ];
    for (arguments, status, message) in failures {
        let outcome = sandbox.try_run(&format!("syscap record {arguments}"));
        assert_eq!(outcome.status, status, "{outcome:?}");
        assert_contains(&outcome.stderr, message);
    }
    assert_eq!(sandbox.run("ls -A; cat capture.syscap"), "capture.syscap\nplain\nprecious\n");
    assert_eq!(sandbox.run("syscap record -q true; cat capture.syscap.old"), "precious\n");
}

#[test]
fn the_command_inherits_signals_limits_input_and_environment_unchanged() {
    let sandbox = Sandbox::new();
    let probes = "grep -E '^Sig(Blk|Ign)' /proc/self/status; RUN grep -E 'files|locked' /proc/self/limits
                RUN nice; echo typed | RUN cat; RUN env | grep -v -E '^(_|SYSPROF_CONTROL_FD|SYSCAP_RECORDER)=' | sort";
    for before in ["", "trap '' PIPE HUP INT; ulimit -Sn 500; ulimit -Sl 4096"] {
        let [plain, recorded] = ["", "syscap record -q --"].map(|prefix| {
            sandbox.run(&format!("{before}\n{prefix} {}", probes.replace("RUN", prefix)))
        });
        assert_eq!(recorded, plain);
    }
}

#[test]
fn a_capture_is_private_and_holds_neither_environment_nor_stack_memory() {
    let sandbox = Sandbox::new();
    // The environment lies at the top of the stack, so every stack copy includes it.
    sandbox.build("chain").run("umask 0; SECRET=hunter2hunter2 syscap record -q ./chain");
    assert_eq!(sandbox.run("stat -c %a capture.syscap"), "600\n");
    assert_eq!(sandbox.try_run("grep -c hunter2 capture.syscap").stdout, "0\n");
}

/// Starts a recorder, and waits until it has flushed some samples.
fn start_recording(sandbox: &Sandbox, arguments: &str) -> Job {
    let job = sandbox.build("obedient").start(&format!("exec syscap record -q {arguments}"));
    sandbox.wait_for_samples(50);
    job
}

#[track_caller]
fn assert_readable(sandbox: &Sandbox, is_finished: bool) {
    sandbox.folded("").assert_mostly("main;spin");
    assert_eq!(sandbox.json("info")["recordings"][0]["finished"], is_finished);
}

#[test]
fn a_signal_to_the_recorder_reaches_the_command() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let sandbox = Sandbox::new();
        let mut job = start_recording(&sandbox, "./obedient");
        job.signal(signal);
        assert_eq!(job.wait(), status);
        assert_readable(&sandbox, true);
    }
}

#[test]
fn a_second_interrupt_ends_the_recording_of_a_command_that_goes_on() {
    let sandbox = Sandbox::new();
    let mut job = start_recording(&sandbox, "./obedient stubborn");
    job.signal(Signal::INT);
    sandbox.wait_for_samples(sandbox.wait_for_samples(0));
    std::thread::sleep(Duration::from_millis(200));
    job.signal(Signal::INT);
    assert_eq!(job.wait(), 130);
    assert_readable(&sandbox, true);
    assert_eq!(job.close_input().read_line(), "done\n");
}

#[test]
fn a_killed_recorder_leaves_a_readable_capture_and_a_running_command() {
    for output in ["capture.syscap", "capture.zst"] {
        let sandbox = Sandbox::new();
        let mut job = sandbox
            .build("obedient")
            .start(&format!("exec syscap record -q -o {output} ./obedient"));
        eventually(|| {
            (sandbox.try_run(&format!("syscap export {output}")).stdout.contains("spin"))
                .then_some(())
        });
        job.signal(Signal::KILL);
        assert_eq!(job.wait(), 137);
        assert_eq!(job.close_input().read_line(), "done\n");
        sandbox.folded(output).assert_mostly("main;spin");
        assert_contains(&sandbox.run(&format!("syscap report {output}")), "did not end cleanly");
    }
}

#[test]
fn a_duration_ends_the_recording_but_not_the_command() {
    let sandbox = Sandbox::new();
    let mut job = start_recording(&sandbox, "-d 600ms ./obedient");
    eventually(|| (sandbox.json("info")["files"]["__symbols__"].is_number()).then_some(()));
    assert_eq!(job.close_input().wait(), 7);
    assert_readable(&sandbox, true);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_reported_and_the_capture_stays_readable() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.build("split").try_run(
        "mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=32k none small
            syscap record -q -o small/x sh -c \"./split 1500; echo finished\"; echo $?; cp small/x capture.syscap'",
    );
    assert_eq!(outcome.stdout, "finished\n125\n");
    assert_contains(&outcome.stderr, "No space left on device");
    sandbox.folded("").assert_mostly("main;heavy");
}

#[test]
fn a_limit_on_file_size_is_an_error_like_a_full_disk() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.build("split").try_run("ulimit -f 32; syscap record -q ./split 1500");
    assert_eq!(outcome.status, 125);
    assert_contains(&outcome.stderr, "File too large");
    sandbox.folded("").assert_mostly("main;heavy");
}

#[test]
fn a_terminal_gets_a_status_line_and_ctrl_c_gets_a_summary() {
    let sandbox = Sandbox::new();
    // `script` gives the recorder a terminal, and passes the typed key on to it.
    let screen = sandbox.build("split").try_run(
        r"(until grep -qs ' samples, ' screen; do sleep 0.1; done; printf '\003') |
          TERM=xterm script -qefc 'stty rows 24 cols 100; exec syscap record ./split 60000' screen",
    );
    assert_eq!(screen.status, 130);
    let (status, summary) =
        screen.stdout.rsplit_once("\x1b[r").expect("the status row is given back");
    assert_contains(status, " samples, ");
    assert_contains(summary, "heavy");
    assert_contains(summary, "next, run: syscap report");
}

/// The delays before the kill cover the start of the recording, its first flush and its end.
#[test]
fn a_capture_is_readable_whenever_the_recorder_or_the_command_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.build("split");
    let modes = ["", "--waits", "--heap=all", "--sampler signal", "--unwind fp"];
    let mut delays = TestRunner::deterministic();
    for round in 0..200 {
        let mode = modes[round % modes.len()];
        let kills_recorder = round % 2 == 0;
        let name = if round % 3 == 0 { "capture.zst" } else { "capture" };
        let max_delay: u64 = [5_000, 30_000, 30_000, 120_000, 120_000, 120_000, 700_000][round % 7];
        let delay = (0..max_delay).new_tree(&mut delays).unwrap().current();
        let mut job = sandbox.start(&format!(
            "rm -f {name}; echo; exec syscap record -q {mode} -o {name} sh -c 'echo $$; ./split {} >/dev/null & exec ./split {0} >/dev/null'",
            max_delay * 2 / 3000
        ));
        if kills_recorder {
            std::thread::sleep(Duration::from_micros(delay));
            job.signal(Signal::KILL);
        } else {
            let target = Pid::from_raw(job.read_line().trim().parse().unwrap()).unwrap();
            // The command may end first and its pid may be reused, so the signal goes by pidfd.
            let target = pidfd_open(target, PidfdFlags::empty());
            std::thread::sleep(Duration::from_micros(delay));
            let _ = target.and_then(|pidfd| pidfd_send_signal(pidfd, Signal::KILL));
        }
        let context = format!("round {round}: {mode} {name} at {delay} µs");
        assert!([0, 137].contains(&job.wait()), "{context}");
        // A recorder that is killed before its command starts has no capture yet.
        if !kills_recorder || sandbox.path(name).exists() {
            let outcome = sandbox.try_run(&format!("syscap report {name}"));
            assert_eq!(outcome.status, 0, "{context}\n{}", outcome.stderr);
            assert!(kills_recorder || !outcome.stdout.contains("did not end cleanly"), "{context}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn every_run_has_the_nice_value_that_the_recorder_started_with() {
    let sandbox = Sandbox::new();
    for prefix in ["", "nice -n 3", "nice -n -15"] {
        let plain = sandbox.run(&format!("{prefix} nice"));
        let recorded = sandbox.run(&format!("{prefix} syscap record -q --repeat 3 nice"));
        assert_eq!(recorded, plain.repeat(3));
    }
}

#[test]
fn ctrl_c_stops_a_shell_loop_unless_the_command_handles_it() {
    let sandbox = Sandbox::new();
    for (trap, status, output) in [("", 130, ""), ("trap 'exit 130' INT", 0, "next\n")] {
        let program = format!("{trap}\necho ready; while :; do :; done");
        std::fs::write(sandbox.path("program"), program).unwrap();
        let mut job = sandbox
            .start("set +e; for _ in once; do syscap record sh program 2>summary; echo next; done");
        job.signal_group(Signal::INT);
        assert_eq!((job.wait(), &*job.read_line()), (status, output));
        assert_contains(&sandbox.run("cat summary"), "wrote capture.syscap");
        assert_eq!(sandbox.json("info")["recordings"][0]["finished"], true);
    }
}

#[test]
fn signals_that_a_service_handles_are_passed_on_and_recording_goes_on() {
    let signals = [Signal::HUP, Signal::QUIT, Signal::ALARM, Signal::WINCH];
    for prefix in ["", "nohup"] {
        let sandbox = Sandbox::new();
        let mut job = sandbox.build("chain").start(&format!(
            r#"exec {prefix} syscap record -q node -e "
                for (const name of ['SIGHUP', 'SIGQUIT', 'SIGALRM', 'SIGWINCH'])
                    process.on(name, (_, number) => console.log(number));
                process.stdin.resume().on('end', () => child_process.execFileSync('./chain'));
                console.log('ready')""#
        ));
        for signal in signals.into_iter().flat_map(|signal| [signal; 2]) {
            job.signal(signal);
            assert_eq!(job.read_line(), format!("{}\n", signal.as_raw()));
            // The recorder treats two signals in quick succession as one.
            std::thread::sleep(Duration::from_millis(100));
        }
        assert_eq!(job.close_input().wait(), 0);
        assert!(sandbox.folded("").under("main;a;b;spin") > 0.0);
    }
}
