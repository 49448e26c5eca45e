//! Every stack is either complete or marked as truncated, and never has a wrong caller.

use crate::assertions::{assert_contains, assert_near, number};
use crate::folded::Folded;
use crate::sandbox::Sandbox;

const CHAIN: &str = "main;a;b;spin;step";

#[test]
fn every_linker_and_layout_gives_the_same_chain() {
    let sandbox = Sandbox::new();
    for linker in ["bfd", "lld", "mold"] {
        for layout in ["-pie", "-no-pie", "-static"] {
            sandbox.build_as("chain", "chain.c", &format!("-fuse-ld={linker} {layout}"));
            let stacks = sandbox.profile("./chain");
            stacks.assert_mostly(CHAIN);
            stacks.assert_mostly("chain;_start");
        }
    }
}

#[test]
fn debug_frame_is_used_where_there_is_no_eh_frame() {
    let sandbox = Sandbox::new();
    let stacks = sandbox
        .build_as("chain", "chain.c", "-fno-asynchronous-unwind-tables -gz")
        .profile("./chain");
    stacks.assert_mostly(CHAIN);
    stacks.assert_mostly("chain;_start");
}

#[test]
fn two_thousand_small_frames_reach_main() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build_as("deep", "deep.c", "-DLOCALS=4").profile("./deep 2000 1 200000");
    stacks.assert_mostly(&format!("main;first;{}spin_first", "recurse;".repeat(2000)));
    // A sample that falls part-way down the recursion would split the tree's row in two.
    assert_contains(&sandbox.run("syscap report --view tree --focus spin_first"), "recurse ×2000");
}

#[test]
fn a_stack_larger_than_the_kernels_copy_gets_inferred_callers_that_are_counted() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build_as("deep", "deep.c", "-DLOCALS=1024").profile("./deep 200 1 600000");
    let complete = stacks.under(&format!("main;first;{}spin_first", "recurse;".repeat(200)));
    assert!(complete > stacks.total() / 2.0, "{stacks:#?}");

    let samples = sandbox.folded("--metric samples");
    let trust = &sandbox.json("report")["trust"];
    let inferred =
        trust["stack_flaws"].as_array().unwrap().iter().filter(|flaw| flaw["cause"] == "inferred");
    assert_near(
        inferred.map(|flaw| number(&flaw["samples"])).sum(),
        samples.under("first;recurse"),
        0.02,
    );
    assert_eq!(number(&trust["truncated_samples"]), samples.under("[truncated]"));
    assert_contains(&trust["warnings"].to_string(), "their outer callers are inferred");
}

/// The share of all samples whose leaf shows that their caller is wrong.
fn wrong_caller_share(stacks: &Folded) -> f64 {
    let is_wrong = |stack: &str| {
        [("first", "second"), ("second", "first")].iter().any(|(caller, other)| {
            stack.contains(&format!(";{caller};")) && stack.contains(&format!(";spin_{other};"))
        })
    };
    let wrong = stacks.0.iter().filter(|(stack, _)| is_wrong(stack));
    wrong.map(|(_, value)| value).sum::<f64>() / stacks.total()
}

#[test]
fn two_callers_that_take_turns_in_a_deep_recursion_are_not_confused() {
    let sandbox = Sandbox::new();
    sandbox.build_as("deep", "deep.c", "-DLOCALS=1024");
    for microseconds in [50, 500, 5_000, 50_000] {
        for cycle in [2, 10, 100] {
            let turns = (1_200_000 / microseconds).max(cycle);
            let stacks = sandbox.profile(&format!("./deep 200 {turns} {microseconds} {cycle}"));
            assert!(stacks.under("spin_second") > 0.0);
            assert!(
                wrong_caller_share(&stacks) < 0.001,
                "{microseconds} µs, 1 in {cycle}: {stacks:#?}"
            );
        }
    }
}

#[test]
fn greenlets_never_get_each_others_callers() {
    let sandbox = Sandbox::new();
    let stacks = sandbox
        .build_as("greenlets.so", "greenlets.c", "-shared -fPIC")
        .profile("/usr/bin/python3 $FIXTURES/greenlets.py ./greenlets.so 40 30000 1000");
    assert!(stacks.under("spin_second") > 0.0);
    assert_eq!(wrong_caller_share(&stacks), 0.0, "{stacks:#?}");
}

#[test]
fn coroutines_that_share_a_deep_stack_never_get_each_others_callers() {
    let sandbox = Sandbox::new();
    sandbox.build_as("swapped", "swapped.c", "-U_FORTIFY_SOURCE");
    sandbox.run("go build -o goroutines $FIXTURES/deep.go");
    for command in ["./swapped 12 50", "./swapped 200 2", "./goroutines"] {
        sandbox.record(command);
        for (leaf, other) in [("irst", "second"), ("econd", "first")] {
            let stacks = sandbox.folded(&format!("--focus 'spin.*{leaf}'"));
            assert!(stacks.total() > 0.0, "{command}");
            assert_eq!(stacks.containing(&format!("{other};")), 0.0, "{command}");
        }
    }
}

#[test]
fn without_inference_a_stack_larger_than_the_copy_is_truncated_and_a_remedy_is_given() {
    let sandbox = Sandbox::new();
    sandbox.build_as("deep", "deep.c", "-DLOCALS=1024");
    for flag in ["--no-inferred-callers", "--no-watchpoints"] {
        let stacks = sandbox.profile(&format!("{flag} ./deep 200 1 200000"));
        stacks.assert_mostly("deep;[truncated];recurse");
        // While the recursion is still shallow, its stacks fit into the copy and are complete.
        let deepest = sandbox.folded("--focus spin_first");
        assert_eq!(deepest.under("deep;[truncated];recurse"), deepest.total(), "{deepest:#?}");
    }
    assert_contains(
        &sandbox.run("COLUMNS=400 syscap report"),
        "`--sampler signal` gives whole stacks",
    );
}

#[test]
fn a_frame_larger_than_the_copy_never_gets_the_wrong_caller() {
    let sandbox = Sandbox::new();
    sandbox.build("big_frames");
    for argument in ["", "by-signal"] {
        let stacks = sandbox.profile(&format!("./big_frames {argument}"));
        assert!(stacks.under("big") > 0.0, "{stacks:#?}");
        for (leaf, other) in [("spin_first", "second"), ("spin_second", "first")] {
            assert_eq!(sandbox.folded(&format!("--focus {leaf}")).under(other), 0.0);
        }
    }
}

#[test]
fn a_library_without_unwind_tables_has_inferred_callers_and_a_warning() {
    let sandbox = Sandbox::new();
    let bare = "-shared -fPIC -DNAME=bare -g0 -fno-asynchronous-unwind-tables";
    sandbox.build("host");
    for frame_pointers in ["-fno-omit-frame-pointer", ""] {
        sandbox.build_as("libbare.so", "library.c", &format!("{bare} {frame_pointers}"));
        sandbox
            .profile("./host ./libbare.so 150")
            .assert_mostly("main;entry;bare_middle;bare_spin");
        assert_contains(
            &sandbox.run("syscap report"),
            "pass through libbare.so without unwind tables",
        );
    }
}

#[test]
fn an_untouched_local_array_does_not_end_the_kernels_copy() {
    let sandbox = Sandbox::unprivileged();
    sandbox
        .build("untouched_array")
        .profile("./untouched_array")
        .assert_mostly("main;declares;use");
    let trust = &sandbox.json("report")["trust"];
    let flawed: u64 = trust["stack_flaws"]
        .as_array()
        .unwrap()
        .iter()
        .map(|flaw| flaw["samples"].as_u64().unwrap())
        .sum();
    assert!(flawed < 200, "{trust:#}");
}

#[test]
fn the_vdso_and_the_plt_have_symbols_and_callers() {
    let sandbox = Sandbox::new();
    for linker in ["bfd", "bfd -Wl,-z,ibtplt", "lld", "mold"] {
        sandbox.build_as("calls", "calls.c", &format!("-fno-builtin -fuse-ld={linker}"));
        let stacks = sandbox.profile("./calls");
        assert!(stacks.complete_share() > 0.99, "{linker}: {stacks:#?}");
        let in_stub = stacks.under("toascii@plt") + stacks.under("clock_gettime@plt");
        assert!(in_stub > 0.0, "{linker}: {stacks:#?}");
        let under_caller = [
            "call_library;toascii@plt",
            "read_clock;clock_gettime@plt",
            "cpu_microseconds;clock_gettime@plt",
        ];
        assert_eq!(under_caller.map(|frames| stacks.under(frames)).iter().sum::<f64>(), in_stub);

        let report = sandbox.json("report --focus read_clock");
        let functions = report["functions"].as_array().unwrap();
        let vdso = functions.iter().find(|function| function["library"] == "[vdso]").unwrap();
        assert_eq!(vdso["name"], "clock_gettime");
    }
}

#[test]
fn unwinding_continues_through_a_signal_frame() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build("handler").profile("./handler");
    let in_handler = sandbox.folded("--focus on_alarm");
    assert_near(in_handler.under("[signal frame];on_alarm;spin"), 150_000.0, 0.1);
    assert_eq!(in_handler.under("main;interrupted"), in_handler.total());
    assert!(stacks.complete_share() > 0.98);
}

#[test]
fn frame_pointer_unwinding_works_only_for_a_program_that_has_them() {
    let sandbox = Sandbox::new();
    sandbox.build_as("chain", "chain.c", "-fno-omit-frame-pointer");
    sandbox.profile("--unwind fp ./chain").assert_mostly(CHAIN);
    assert_eq!(sandbox.json("info")["recordings"][0]["unwind"], "fp");
    let stacks = sandbox.build("chain").profile("--unwind fp ./chain");
    stacks.assert_mostly("chain;[truncated]");
}

#[track_caller]
fn assert_stacks_are_complete(command: &str, min_share: f64) {
    let stacks = Sandbox::new().profile(command);
    assert!(stacks.sampled() > 100_000.0, "too few samples in {stacks:#?}");
    assert!(stacks.complete_share() >= min_share, "only {} are complete", stacks.complete_share());
}

#[test]
fn python_stacks_reach_their_root() {
    assert_stacks_are_complete("/usr/bin/python3 $FIXTURES/workload.py 15", 0.99);
}

#[test]
fn gcc_stacks_reach_their_root() {
    assert_stacks_are_complete("g++ -O2 -c $FIXTURES/workload.cpp", 0.99);
}

#[test]
fn rustc_stacks_reach_their_root() {
    assert_stacks_are_complete(
        "rustc -O --edition 2024 --crate-type lib $FIXTURES/../../../format/src/lib.rs",
        0.85,
    );
}
