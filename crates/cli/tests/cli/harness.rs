//! Tests of the guarantees that the sandbox gives to all other tests.

use std::panic::catch_unwind;
use std::time::Duration;

use crate::assertions::assert_contains;
use crate::process::eventually;
use crate::sandbox::Sandbox;

const SHORT_LIMIT: Duration = Duration::from_secs(1);

#[test]
fn script_past_the_time_limit_fails_and_its_children_are_killed() {
    let sandbox = Sandbox::new().with_time_limit(SHORT_LIMIT);
    let script = "flock lock sleep 1000 & wait";
    let panic = catch_unwind(|| sandbox.try_run(script)).unwrap_err();
    assert_contains(panic.downcast_ref::<String>().unwrap(), script);

    // The lock becomes free only when both `flock` and `sleep` have died.
    let probe = format!("flock --nonblock {} true", sandbox.path("lock").display());
    eventually(|| (Sandbox::new().try_run(&probe).status == 0).then_some(()));
}

#[test]
#[should_panic(expected = "did not print a line within 1s:\nsleep 1000")]
fn silent_job_fails_at_the_time_limit() {
    Sandbox::new().with_time_limit(SHORT_LIMIT).start("sleep 1000");
}

#[test]
fn scripts_start_with_no_signal_ignored_or_blocked() {
    assert_eq!(
        Sandbox::new().run("exec grep -E '^Sig(Blk|Ign)' /proc/self/status"),
        "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"
    );
}

#[test]
#[should_panic(expected = "has no samples")]
fn profile_without_samples_fails() {
    Sandbox::new().folded("<(echo 'app;[not sampled] 1000')");
}
