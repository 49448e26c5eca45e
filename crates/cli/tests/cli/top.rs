//! The live view, in a real terminal and without one.

use crate::assertions::{assert_contains, assert_near};
use crate::process::eventually;
use crate::sandbox::Sandbox;

/// A shell in a private tmux server.
struct Terminal<'a>(&'a Sandbox);

impl<'a> Terminal<'a> {
    fn run(sandbox: &'a Sandbox, command: &str) -> Self {
        sandbox.run(
            "tmux -u -S tmux -f /dev/null new-session -d -x 100 -y 30 'PS1=ready: bash --norc --noprofile' >/dev/null 2>&1",
        );
        let terminal = Self(sandbox);
        terminal.wait_for("ready:");
        terminal.keys(&format!("'stty -g >modes; {command}; echo status=$?' Enter"));
        terminal
    }

    fn keys(&self, keys: &str) -> &Self {
        self.0.run(&format!("tmux -S tmux send-keys {keys}"));
        self
    }

    fn screen(&self) -> String {
        self.0.run("tmux -S tmux capture-pane -p")
    }

    #[track_caller]
    fn wait_until(&self, is_done: impl Fn(&str) -> bool) -> String {
        let shown = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually(|| Some(self.screen()).filter(|screen| is_done(screen)))
        }));
        shown.unwrap_or_else(|_| panic!("the terminal shows:\n{}", self.screen()))
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }

    #[track_caller]
    fn wait_for_first_row(&self, name: &str) -> String {
        self.wait_until(|screen| first_row(screen).contains(name))
    }

    #[track_caller]
    fn assert_restored(&self) {
        self.keys("'stty -g | cmp - modes; echo restored=$?' Enter").wait_for("restored=0");
        assert_eq!(self.0.run("tmux -S tmux display -p '#{alternate_on} #{cursor_flag}'"), "0 1\n");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.try_run("touch switch stop; tmux -S tmux kill-server");
    }
}

fn first_row(screen: &str) -> &str {
    screen
        .lines()
        .skip_while(|line| !line.contains("Function") && !line.contains("Thread"))
        .nth(1)
        .unwrap_or("")
}

#[test]
fn top_follows_the_hot_function_and_obeys_its_keys() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::run(sandbox.build("phases"), "syscap top --window 2s ./phases");
    assert!(!terminal.wait_for_first_row("first_phase").contains("own output"));
    terminal.keys("p").wait_for("PAUSED");
    sandbox.run("tmux -S tmux resize-window -x 40");
    terminal.wait_until(|screen| {
        !screen.contains("Library") && first_row(screen).contains("first_phase")
    });
    sandbox.run("tmux -S tmux resize-window -x 100");
    sandbox.run("touch switch; sleep 2");
    assert!(!terminal.screen().contains("second_phase"));
    terminal.keys("s").wait_for("saved top-");
    sandbox.folded("top-*.syscap").assert_mostly("main;first_phase");
    assert_eq!(sandbox.json("info top-*.syscap")["warnings"], serde_json::json!([]));

    terminal.keys("p").wait_until(|screen| {
        first_row(screen).contains("second_phase") && !screen.contains("first_phase")
    });
    terminal
        .keys("/ M a i n Enter Down")
        .wait_until(|screen| screen.contains("Filter: Main") && !screen.contains("phase "));
    terminal.keys("Escape").wait_for_first_row("second_phase");
    let calls = terminal.keys("Home Enter").wait_for("Callers and callees of second_phase");
    assert!(first_row(&calls).contains("caller") && first_row(&calls).contains("main"), "{calls}");
    terminal.keys("t").wait_for_first_row("phases (");
    terminal.wait_for("Enter select");
    terminal.keys("Enter").wait_for("Only the thread phases");

    sandbox.run("touch stop");
    assert_contains(&terminal.wait_for("status=7"), "the program's own output");
    terminal.assert_restored();
}

#[test]
fn top_restores_the_terminal_however_it_ends() {
    let sandbox = Sandbox::new();
    let job = sandbox.build("phases").start("exec ./phases");
    let command = format!("sh -c \"echo \\$\\$ >pid; exec syscap top -p {}\"", job.pid());
    let terminal = Terminal::run(&sandbox, &command);
    terminal.wait_for_first_row("first_phase");
    terminal.keys("C-z").wait_for("Stopped");
    terminal.assert_restored();
    terminal.keys("'clear; fg' Enter").wait_for("q quit");
    for ending in ["tmux -S tmux send-keys q", "tmux -S tmux send-keys C-c", "kill $(cat pid)"] {
        sandbox
            .run(&format!("{ending}; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done"));
        terminal.assert_restored();
        terminal.keys(&format!("'clear; {command}' Enter")).wait_for("q quit");
    }
    // The process has ended even if nothing reaps it after the hangup.
    sandbox.run("tmux -S tmux kill-server; while grep -qs '^State:.[^Z]' /proc/$(cat pid)/status; do sleep 0.05; done");
}

#[test]
fn top_shows_python_functions() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::run(&sandbox, "syscap top python3 $FIXTURES/split.py 100");
    assert_contains(first_row(&terminal.wait_for_first_row("Work.heavy")), "split.py");
    terminal.keys("q").wait_for("KeyboardInterrupt");
    terminal.assert_restored();
}

#[test]
fn without_a_terminal_top_prints_snapshots() {
    let output = Sandbox::new().build("split").run("syscap top --window 60s ./split 2400");
    let snapshots: Vec<_> = output.split_terminator("\n\n").collect();
    assert!(snapshots.len() >= 3 && !output.contains('\x1b'), "{output}");
    let last = snapshots.last().unwrap();
    let samples = last.split(", ").nth(1).unwrap().trim_end_matches(" samples").replace(',', "");
    assert_near(samples.parse().unwrap(), 2.4 * 1030.0, 0.05);
    assert_contains(first_row(last), "heavy");
    assert_near(first_row(last).split('%').nth(1).unwrap().trim().parse().unwrap(), 75.0, 0.05);
}

#[test]
fn a_view_that_fails_leaves_the_command_running() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.try_run("syscap top sh -c 'sleep 2 && touch finished' >/dev/full");
    assert_eq!(outcome.status, 125);
    assert_contains(&outcome.stderr, "No space left");
    sandbox.run("test -e finished");
}
