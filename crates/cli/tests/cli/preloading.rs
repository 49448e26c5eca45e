//! The preloaded libraries work with any C library, disable themselves where they would do harm,
//! and count the events that they lose.

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number};
use crate::process::eventually;
use crate::sandbox::Sandbox;

/// This command compiles for glibc 2.28, which `scripts/test` provides in `$OLD_GLIBC`.
pub const OLD_GLIBC: &str = "gcc --sysroot=${OLD_GLIBC:?} -B$OLD_GLIBC/usr/lib64 -L$OLD_GLIBC/usr/lib64 \
    -L$OLD_GLIBC/lib64 -Wl,--dynamic-linker=$OLD_GLIBC/lib64/ld-2.28.so,--disable-new-dtags,-rpath,$OLD_GLIBC/lib64:$OLD_GLIBC/../../lib";

fn warnings(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.json(&format!("report {arguments}"))["trust"]["warnings"].to_string()
}

/// Checks a capture of `fragile threads` that was recorded with `--heap=all`.
#[track_caller]
fn assert_threads_were_profiled(sandbox: &Sandbox) {
    assert_near(sandbox.folded("").under("worker;spin"), 300_000.0, 0.25);
    assert_eq!(sandbox.folded("--metric leaked").under("worker;leak"), 3.0 * 12_345.0);
}

#[test]
fn the_libraries_have_no_dependencies_or_undefined_symbols() {
    let sandbox = Sandbox::new();
    let needs = sandbox.run(
        "for library in $(syscap record -q --heap --sampler signal printenv LD_PRELOAD | tr : ' '); do
             echo library; readelf -d $library | grep -E 'NEEDED|VERNEED' || true; nm -Du $library | grep -v ' w ' || true
         done",
    );
    assert_eq!(needs, "library\nlibrary\n");
}

#[test]
#[ignore = "needs glibc 2.28"]
fn a_program_with_old_glibc_has_complete_stacks_in_threads_of_a_dlopened_library() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "{OLD_GLIBC} -O2 $FIXTURES/unthreaded_host.c -o host -ldl
         {OLD_GLIBC} -O2 $FIXTURES/threaded_library.c -o threaded.so -shared -fPIC -pthread"
    ));
    let stacks = sandbox.profile("--sampler signal --heap=all ./host ./threaded.so");
    stacks.assert_mostly("start_thread;library_worker");
    assert_eq!(sandbox.folded("--metric leaked").under("start_thread;library_worker"), 64.0);
}

/// The root directory has the self-contained executable, the program and its C library, and nothing else.
#[test]
#[ignore = "needs root, glibc 2.28 and the self-contained executable"]
fn the_self_contained_executable_records_in_a_root_with_only_musl_or_old_glibc() {
    // Alpine's compiler asks for the index of the unwind tables by itself, but Debian's musl-gcc does not.
    let musl = "musl-gcc -O2 -Wl,--eh-frame-hdr $FIXTURES/fragile.c -o root/fragile
         cp --parents -L /lib/ld-musl-* root"
        .into();
    let glibc = format!(
        "{OLD_GLIBC} -O2 $FIXTURES/fragile.c -o root/fragile -pthread -ldl
         cp --parents -L $OLD_GLIBC/lib64/{{ld-2.28.so,libc.so.6,libdl.so.2,libpthread.so.0}} root"
    );
    for fill_root in [musl, glibc] {
        let sandbox = Sandbox::new();
        sandbox.build("deny_perf").run(&format!(
            "mkdir root; cp ${{STATIC_SYSCAP:?}} root/syscap; {fill_root}
             ./deny_perf chroot root /syscap record --heap=all /fragile threads
             chroot root /syscap report | grep -q spin; mv root/capture.syscap .; rm -r root"
        ));
        assert_threads_were_profiled(&sandbox);
        assert_eq!(sandbox.json("info")["warnings"], serde_json::json!([]));
    }
}

#[test]
fn a_library_whose_program_headers_were_moved_is_symbolized_and_unwound() {
    let sandbox = Sandbox::new();
    sandbox.build("host").build_as("a.so", "library.c", "-shared -fPIC -DNAME=a");
    // The script moves the headers to the end of the file, in a segment of their own, as BOLT does.
    sandbox.run("/usr/bin/python3 $FIXTURES/move_headers.py a.so");
    let stacks = sandbox.profile("--sampler signal ./host ./a.so 300");
    stacks.assert_mostly("main;entry;a_middle;a_spin");
}

#[test]
fn the_report_says_why_the_libraries_disabled_themselves() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build_as("checked", "chain.c", "-fsanitize=address");
    for (command, reason) in [
        ("./checked 50", "it is built with a sanitizer"),
        ("valgrind -q ./chain 5", "it runs under valgrind"),
        ("gdb -nx -batch -ex run --args ./chain 50", "it runs under a debugger or a tracer"),
    ] {
        sandbox.record(&format!("--sampler signal --heap {command}"));
        let warnings = warnings(&sandbox, "");
        assert_contains(&warnings, &format!("was not sampled: {reason}"));
        assert_contains(&warnings, &format!("allocations were not recorded: {reason}"));
        assert!(!warnings.contains("static"), "{warnings}");
    }
}

#[test]
fn a_low_address_space_limit_still_gives_exact_totals_and_a_warning() {
    let sandbox = Sandbox::new();
    let command = "prlimit --as=36000000 --stack=8388608 ./fragile threads";
    sandbox.build("fragile").record(&format!("--heap=all {command}"));
    assert_threads_were_profiled(&sandbox);
    sandbox.record(&format!("--sampler signal {command}"));
    assert_contains(&warnings(&sandbox, ""), "address space");
    sandbox.record("--heap=all prlimit --as=20000000 --stack=8388608 ./fragile threads");
    assert_contains(&warnings(&sandbox, "--metric leaked"), "ulimit -v");
}

#[test]
fn a_program_finishes_when_the_recorder_cannot_map_its_rings_and_the_loss_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.build("fragile");
    for (limit, remedy) in [("--nofile=256", "ulimit -Hn"), ("--as=3000000000", "ulimit -v")] {
        let output = sandbox.run(&format!(
            "prlimit {limit} syscap record -q --heap=all ./fragile children 400 500000"
        ));
        assert_eq!(output, "done\n");
        let warnings = warnings(&sandbox, "--metric peak");
        assert_contains(&warnings, remedy);
        assert_contains(&warnings, "lost heap events");
    }
}

#[test]
fn one_recorder_inside_another_leaves_the_outer_one_its_allocations_and_samples() {
    let sandbox = Sandbox::new();
    let inner = "syscap record -q -o inner";
    sandbox.build("fragile").record(&format!("--heap=all {inner} ./fragile children 1 500000"));
    assert_eq!(sandbox.folded("--metric allocations").under("churn"), 500_000.0);
    sandbox.record(&format!("--heap=all --sampler signal {inner} ./fragile threads"));
    assert_threads_were_profiled(&sandbox);
}

#[test]
fn a_stopped_recorder_does_not_block_the_program_and_recording_resumes() {
    let sandbox = Sandbox::new();
    let mut job =
        sandbox.build("fragile").start("exec syscap record -q --heap=all ./fragile requests");
    job.stop();
    assert_eq!(job.send_line().read_line(), "ready\n");
    job.signal(Signal::CONT);
    let recorded = || sandbox.folded_or_empty("--metric allocations").under("churn");
    eventually(|| (recorded() > 0.0).then_some(()));
    assert_eq!(job.send_line().wait(), 0);
    let lost = number(&sandbox.json("info")["lost"]["events"]);
    assert!((2.0 * recorded() + lost - 2e6).abs() <= 1.0, "{} and {lost} lost", recorded());
    assert_eq!(sandbox.folded("--metric leaked").under("leak"), 12_345.0);
}

#[test]
fn a_jump_out_of_a_hook_costs_one_counted_event() {
    let sandbox = Sandbox::new();
    sandbox.build("fragile").record("--heap=all ./fragile jumps");
    let kept = sandbox.folded("--metric allocations").under("jumps_out_of_a_hook");
    let lost = number(&sandbox.json("info")["lost"]["events"]);
    assert_eq!((kept, lost), (10.0, 1.0));
}

#[test]
#[ignore = "needs root"]
fn the_events_of_a_child_that_cannot_reach_the_recorder_are_counted() {
    let sandbox = Sandbox::new();
    sandbox.build("fragile").record("--heap=all ./fragile network");
    assert_contains(&warnings(&sandbox, "--metric peak"), "1,000 lost heap events");
}
