//! Heap profiles have the true totals of programs that allocate known amounts.

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number};
use crate::sandbox::Sandbox;

const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

fn with_heap(flags: &str) -> Sandbox {
    let sandbox = Sandbox::unprivileged();
    sandbox.build_as("heap", "heap.cpp", &format!("-pthread {flags}"));
    sandbox
}

/// Returns the number of allocations, their bytes, the bytes live at the high-water mark and the
/// bytes not freed, all under `frames`. A metric may be empty, so callers expect a nonzero figure.
fn totals(sandbox: &Sandbox, arguments: &str, frames: &str) -> [f64; 4] {
    ["allocations", "allocated", "peak", "leaked"].map(|metric| {
        sandbox.folded_or_empty(&format!("{arguments} --metric {metric}")).under(frames)
    })
}

fn assert_known_totals(sandbox: &Sandbox, arguments: &str) {
    assert_eq!(totals(sandbox, arguments, "main;leaks"), [1000.0, 100_000.0, 0.0, 100_000.0]);
    assert_eq!(totals(sandbox, arguments, "main;churns"), [5000.0, 240_000.0, 0.0, 0.0]);
    assert_eq!(totals(sandbox, arguments, "main;peaks"), [10.0, 1e7, 1e7, 0.0]);
}

#[test]
fn recording_every_allocation_gives_exact_totals() {
    for (flags, prefix) in [("", ""), ("-O0", ""), ("", "./deny_perf")] {
        let sandbox = with_heap(flags);
        sandbox
            .build("deny_perf")
            .run(&format!("{prefix} syscap record -q --heap=all ./heap known; rm heap"));
        assert_known_totals(&sandbox, "");
        assert_eq!(totals(&sandbox, "", "main;family"), [11.0, 6000.0, 0.0, 0.0]);
        assert_eq!(sandbox.folded("--metric short-lived").under("churns"), 5000.0);
        assert_eq!(
            sandbox.folded("--metric allocations").containing(";heap;_start;"),
            sandbox.folded("--metric allocations").under("_start")
        );
        assert_eq!(
            [totals(&sandbox, "", "at_start")[3], totals(&sandbox, "", "at_end")[3]],
            [11.0, 22.0]
        );
    }
}

#[test]
fn time_filters_merging_and_reports_work_on_heap_profiles() {
    let sandbox = with_heap("");
    sandbox.record("--memprof ./heap known");
    let late =
        format!("--from {}us", number(&sandbox.json("report")["heap"]["peak_time"]) + 150_000.0);
    assert_eq!(totals(&sandbox, &late, "leaks"), [1000.0, 100_000.0, 100_000.0, 100_000.0]);
    assert_eq!(totals(&sandbox, &late, "at_start"), [0.0, 0.0, 11.0, 0.0]);
    assert_contains(
        &sandbox.run("COLUMNS=200 syscap report --metric leaked"),
        "not freed at exit. That is not always a leak",
    );
    assert_contains(&sandbox.run("syscap report --view counters"), "Process/Heap");
    sandbox.run("syscap record -q -o other --heap=all ./heap known; syscap merge capture.syscap other -o both");
    assert_eq!(totals(&sandbox, "both", "leaks")[3], 200_000.0);
    assert_eq!(totals(&sandbox, "both", "peaks")[2], 1e7, "the two runs did not overlap");

    sandbox.record("--heap ./heap maps");
    assert_eq!(totals(&sandbox, "", "main;maps;[mmap]"), [1.0, 1e8, 1e8, 1e8 - 409_600.0]);
    assert_eq!(sandbox.json("report")["heap"]["mappings"]["allocated"], 100_000_000);
    assert_near(totals(&sandbox, "", "peaks")[2], 1e7, 0.01);
}

#[test]
fn blocks_that_other_threads_free_and_reuse_are_matched() {
    let sandbox = with_heap("");
    sandbox.record("--heap=all ./heap threads 300000");
    let [allocations, bytes, peak, leaked] = totals(&sandbox, "", "produces");
    assert_eq!([allocations, bytes, leaked], [1.2e6, 64.0 * 1.2e6, 64.0]);
    assert!(peak <= 5.0 * 64.0, "{peak}");
    assert_eq!(totals(&sandbox, "", "in_tls")[3], 4.0 * 44.0);
}

#[test]
fn two_callers_of_one_recursion_stay_apart() {
    let sandbox = with_heap("");
    sandbox.record("--heap=all ./heap callers");
    let stacks = sandbox.folded("--metric allocations");
    let deep = vec!["descends"; 51].join(";");
    assert_eq!(
        ["first", "second"].map(|caller| stacks.under(&format!("main;{caller};{deep}"))),
        [300.0, 100.0]
    );
    assert_eq!(
        [stacks.under("[truncated];descends"), stacks.under("[signal frame];in_handler")],
        [1.0, 1.0]
    );
}

#[test]
fn programs_behave_as_they_do_unprofiled() {
    let sandbox = with_heap("");
    let commands = [
        "bash -c 'x=$(ls /usr | sort); echo $x; exit 4'",
        "sh -c 'ldd /bin/ls | grep -c libc.so'",
        "./heap forks",
    ];
    for command in commands {
        let [plain, recorded] = ["", "syscap record -q --heap=all"]
            .map(|prefix| sandbox.try_run(&format!("{prefix} {command}")));
        assert_eq!(
            (plain.status, plain.stdout, plain.stderr),
            (recorded.status, recorded.stdout, recorded.stderr)
        );
    }
    assert_eq!(totals(&sandbox, "", "main;in_child")[3], 777.0);

    sandbox.build_as("hazards", "hazards.cpp", "-pthread").build_as(
        "lib.so",
        "library.c",
        "-shared -fPIC -DNAME=x",
    );
    for options in ["--heap", "--heap=all --sampler signal --waits"] {
        assert_eq!(
            sandbox.run(&format!("syscap record -q {options} ./hazards everything 1500 ./lib.so")),
            "unharmed\n"
        );
        assert!(sandbox.folded("--metric allocated").under("allocates") > 1e6);
    }
}

#[test]
fn a_dead_recorder_does_not_block_the_program() {
    let sandbox = with_heap("");
    let mut job = sandbox.start("exec syscap record -q --heap=all ./heap forever 3000000");
    job.signal(Signal::KILL);
    job.wait();
    assert_eq!(job.close_input().read_line(), "done\n");
}

#[test]
fn heap_sampling_estimates_the_totals_of_small_and_large_blocks() {
    let sandbox = with_heap("");
    sandbox.record("--heap ./heap large 10000000");
    let [small_count, small_bytes, ..] = totals(&sandbox, "", "churns");
    assert_near(small_count, 1e7, 0.05);
    assert_near(small_bytes, 1e9, 0.05);
    let [_, large_bytes, peak, leaked] = totals(&sandbox, "", "peaks");
    assert_near(large_bytes, 1.01e9, 0.05);
    assert_near(peak, 1e7, 0.05);
    assert_eq!(leaked, 0.0);

    sandbox.record("--heap ./heap preforks");
    assert_near(totals(&sandbox, "", "churns")[0], 400.0, 0.35);
}

#[test]
fn another_allocator_gives_exact_totals_or_a_warning() {
    let sandbox = with_heap("");
    sandbox.run(&format!("LD_PRELOAD={JEMALLOC} syscap record -q --heap=all ./heap known 1"));
    assert_known_totals(&sandbox, "--ignore mmap");
    assert_contains(
        &sandbox.run("syscap report --metric peak"),
        "libjemalloc.so.2 has its own C++ new",
    );

    sandbox.build_as("heap", "heap.cpp", "-pthread -ljemalloc").record("--heap=all ./heap known 1");
    assert_known_totals(&sandbox, "--ignore mmap");
    sandbox
        .build_as("heap", "heap.cpp", "-pthread -l:libjemalloc_pic.a")
        .record("--heap=all ./heap maps");
    assert_contains(&sandbox.run("syscap report --metric peak"), "heap has its own malloc");
    sandbox.build_as("heap", "heap.cpp", "-pthread -static").record("--heap=all ./heap maps");
    assert_contains(&sandbox.run("syscap report --metric peak"), "no allocation was recorded");
    sandbox.record("--heap=all bash -c 'exec ./heap maps'");
    assert_contains(
        &sandbox.run("syscap report --metric peak"),
        "no allocation was recorded in heap",
    );
}

#[test]
fn a_program_that_takes_the_address_of_malloc_gets_no_warning() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r"printf '#include <stdlib.h>\nint main(void) { void *(*volatile get)(size_t) = malloc; return !get(777); }' |
          gcc -x c -fno-pie -no-pie -o takes -",
    );
    for sampler in ["perf", "signal"] {
        sandbox.record(&format!("--heap=all --sampler {sampler} sh -c 'exec ./takes'"));
        assert_eq!(sandbox.folded("--metric allocated").under("takes;_start"), 777.0);
        assert_eq!(sandbox.json("info")["warnings"], serde_json::json!([]));
    }
}

#[test]
fn a_rust_program_shows_its_own_allocator() {
    let sandbox = Sandbox::new();
    sandbox
        .build_rust_client("allocator")
        .run("./allocator-rs; syscap record -q --heap=all ./allocator-rs");
    assert_eq!(totals(&sandbox, "", "allocator::keeps"), [100.0, 1e5, 1e5, 1e5]);
    assert_eq!(totals(&sandbox, "", "allocator::grows"), [2.0, 600.0, 500.0, 0.0]);
}

#[test]
fn python_has_the_totals_that_heaptrack_finds() {
    let sandbox = Sandbox::new();
    let python = "/usr/bin/python3 $FIXTURES/workload.py 1";
    let printed = sandbox.run(&format!(
        "export PYTHONMALLOC=malloc PYTHONHASHSEED=0; syscap record -q --heap=all {python}
         heaptrack -o theirs {python} >/dev/null 2>&1; heaptrack_print -p0 -a0 -T0 theirs.*"
    ));
    let theirs = |title: &str| -> f64 {
        let word = printed.split_once(title).unwrap().1.split_whitespace().next().unwrap();
        word.strip_suffix('M').map_or_else(
            || word.parse().unwrap(),
            |millions| 1e6 * millions.parse::<f64>().unwrap(),
        )
    };
    let ours = &sandbox.json("report")["heap"]["blocks"];
    assert_near(number(&ours["allocations"]), theirs("calls to allocation functions: "), 0.001);
    // heaptrack's preloaded library loads the C++ runtime, which allocates 73 KB.
    assert_near(number(&ours["peak"]) + 72_704.0, theirs("peak heap memory consumption: "), 0.01);
}

#[test]
fn sysprof_gets_allocation_frames() {
    let sandbox = Sandbox::new();
    sandbox.build_as("heap", "heap.cpp", "-pthread").build_as(
        "read",
        "sysprof_read.c",
        "$(pkg-config --cflags --libs sysprof-4)",
    );
    sandbox.run("syscap record -q --heap=all ./heap known; syscap export -o plain.syscap");
    assert_known_totals(&sandbox, "plain.syscap");
    let read = sandbox.run("./read plain.syscap");
    assert_eq!(read.matches("allocation 100 leaks;main;").count(), 1000);
}

#[test]
#[ignore = "needs root"]
fn the_allocations_that_sysprof_records_are_read() {
    let sandbox = Sandbox::new();
    sandbox.build_as("heap", "heap.cpp", "-pthread");
    sandbox.run(
        "$FIXTURES/with_sysprofd.sh sysprof-cli --no-perf --memprof capture.syscap -- ./heap slow",
    );
    assert_eq!(totals(&sandbox, "", "churns"), [100.0, 500_000.0, 5000.0, 0.0]);
    assert_contains(&sandbox.run("COLUMNS=200 syscap report"), "without counting them");
}

#[test]
fn stacks_that_share_some_frames_with_the_one_before_are_exact() {
    let sandbox = Sandbox::new();
    sandbox.build("branching").record("--heap=all ./branching");
    let stacks = sandbox.folded("--metric allocated");
    for number in 0..256_u32 {
        let digits = (0..8).map(|bit| if number >> bit & 1 == 1 { "one" } else { "zero" });
        let chain = format!("main;{}", digits.collect::<Vec<_>>().join(";"));
        assert_eq!(stacks.under(&chain), f64::from(1000 + number), "{chain}");
    }
}

#[test]
fn the_report_says_that_the_heap_of_go_is_not_seen() {
    let sandbox = Sandbox::new();
    sandbox.run("go build -ldflags -linkmode=external -o gopher $FIXTURES/deep.go");
    sandbox.record("--heap ./gopher 10");
    let warnings = sandbox.json("report --metric allocated")["trust"]["warnings"].to_string();
    assert_contains(&warnings, "gopher is written in Go");
}

#[test]
fn a_library_that_bypasses_the_hooks_gets_a_warning_whose_remedy_works() {
    let sandbox = Sandbox::new();
    sandbox.build("deep_binding").build_as(
        "library.so",
        "deep_binding.c",
        "-shared -fPIC -DLIBRARY",
    );
    for (arguments, is_seen) in
        [("deep", false), ("deep close", false), ("plain", true), ("plain close", true)]
    {
        sandbox.record(&format!("--heap=all ./deep_binding {arguments}"));
        let report = sandbox.run("syscap report --metric allocated");
        assert_eq!(report.contains("RTLD_DEEPBIND"), !is_seen, "{report}");
        assert_eq!(
            sandbox.folded("--metric allocated").under("allocates") == f64::from(1 << 20),
            is_seen
        );
    }
}
