//! Captures as people have them: compressed, cut, damaged, merged, or something else altogether.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use syscap_format::Tid;

use crate::made_up::{MadeUp, example};
use crate::sandbox::{Sandbox, assert_has, assert_near, number};

#[test]
fn compressed_and_piped_captures_read_like_plain_ones() {
    let sandbox = example();
    let plain = sandbox.folded("");
    sandbox.run("gzip < capture.syscap > a; zstd -q < capture.syscap > b; gzip < b > c");
    for input in ["a", "b", "c", "- < capture.syscap", "<(cat b)"] {
        assert_eq!(sandbox.folded(input), plain, "{input}");
    }
}

#[test]
fn a_compressed_recording_unpacks_with_the_usual_tools() {
    let sandbox = Sandbox::new();
    sandbox.build("split");
    for (name, unpack) in [("x.syscap.zst", "zstd -dc"), ("x.syscap.gz", "gzip -dc")] {
        sandbox.run(&format!("syscap record -o {name} ./split 700; {unpack} {name} > plain"));
        assert_eq!(sandbox.folded(name), sandbox.folded("plain"));
        assert_near(sandbox.folded(name).total(), 700_000.0, 0.07);
        assert_eq!(sandbox.json("info plain")["damaged"], false);
    }
}

#[test]
fn a_cut_capture_gives_what_it_has_and_a_warning() {
    let sandbox = example();
    sandbox.run(
        "head -c -20 capture.syscap > cut; (cat capture.syscap; head -c 9999 /dev/zero) > zeros
         gzip < capture.syscap | head -c -4 > cut.gz",
    );
    for (name, samples) in [("cut", 99), ("zeros", 100), ("cut.gz", 100)] {
        assert_eq!(sandbox.json(&format!("report {name}"))["samples"], samples);
        assert_has(
            &sandbox.run(&format!("syscap report {name}")),
            "the capture is damaged at byte",
        );
        for command in ["export", "dump", "merge -o merged"] {
            let outcome = sandbox.try_run(&format!("syscap {command} {name}"));
            assert_eq!(outcome.status, 0);
            assert_has(&outcome.stderr, "the capture is damaged at byte");
        }
        assert_eq!(sandbox.json("report merged")["samples"], samples);
    }
}

#[test]
fn what_is_no_capture_is_refused_with_the_cause() {
    let sandbox = example();
    sandbox.run(
        "mkdir folder; touch empty; echo words > text; xz -k capture.syscap; head -c 99 capture.syscap > stub",
    );
    let refusals = [
        ("missing", "there is no file missing"),
        ("empty", "cannot read empty: it is empty"),
        ("text", "neither a capture, perf.data, pprof nor folded stacks"),
        ("stub", "ends inside its header"),
        ("capture.syscap.xz", "unpack it with `unxz`"),
        ("folder", "folder"),
    ];
    for (name, cause) in refusals {
        for command in ["report", "info", "dump", "export", "merge -o out"] {
            let outcome = sandbox.try_run(&format!("syscap {command} {name}"));
            assert_eq!(outcome.status, 2, "{command} {name}");
            assert_has(&outcome.stderr, cause);
        }
    }
}

#[test]
fn no_changed_bytes_make_a_command_panic() {
    let sandbox = Sandbox::new();
    sandbox.build("forks").record("-F 100 sh -c './forks; true'");
    let bytes = fs::read(sandbox.path("capture.syscap")).unwrap();
    let config = ProptestConfig {
        cases: 60,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..ProptestConfig::default()
    };
    let changes = prop::collection::vec(
        (any::<prop::sample::Index>(), prop_oneof![Just(255), any::<u8>()]),
        1..40,
    );
    let check = |changes: Vec<(prop::sample::Index, u8)>| {
        let mut changed = bytes.clone();
        changes.into_iter().for_each(|(at, byte)| changed[8 + at.index(bytes.len() - 8)] = byte);
        fs::write(sandbox.path("changed"), changed).unwrap();
        let outcome = sandbox.try_run(
            "for command in 'report --view '{functions,tree,callers,lines,processes} info dump 'merge -o out'; do
                 syscap $command changed > /dev/null || [ $? = 2 ]
             done",
        );
        prop_assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        Ok(())
    };
    TestRunner::new(config).run(&changes, check).unwrap();
}

#[test]
fn another_programs_capture_is_counted_in_samples_and_claims_nothing_more() {
    let sandbox = Sandbox::new();
    let mut capture = MadeUp::foreign(&sandbox, "capture.syscap");
    capture.samples((5, 5), &["run", "eval"], 3);
    capture.writer.sample(capture.stamp(5), Tid(5), &[]).unwrap();
    capture.writer.process(capture.stamp(5), "/usr/bin/gjs app.js").unwrap();
    capture.writer.metadata(capture.stamp(5), "syscap.future/9", "{}").unwrap();
    drop(capture);
    assert_eq!(sandbox.run("syscap export"), "gjs;run;eval 3\ngjs;[no stack] 1\n");
    let report = sandbox.run("syscap report");
    for words in
        ["Samples lost: unknown", "does not give their period", "a newer syscap may read it"]
    {
        assert_has(&report, words);
    }
}

#[test]
fn a_merge_adds_up_recordings_of_different_rates_and_builds() {
    let sandbox = Sandbox::new();
    sandbox
        .build_as("app", "chain.c", "-no-pie -Wl,--build-id=none")
        .run("syscap record -q -o a ./app");
    sandbox
        .build_as("app", "split.c", "-no-pie -Wl,--build-id=none")
        .run("syscap record -q -F 250 -o b.zst ./app 400");
    sandbox.run("rm app; syscap merge a b.zst -o capture.syscap");
    let (a, b, merged) = (sandbox.folded("a"), sandbox.folded("b.zst"), sandbox.folded(""));
    assert_eq!(merged.total(), a.total() + b.total());
    assert_eq!(merged.under("main;a;b;spin"), a.under("main;a;b;spin"));
    assert_eq!(merged.under("main;heavy"), b.under("main;heavy"));
    assert_near(number(&sandbox.json("report")["trust"]["cpu_counted"]), 550_000.0, 0.15);
}

#[test]
fn a_merge_keeps_one_pid_on_two_machines_apart() {
    let sandbox = example();
    MadeUp::recorded(&sandbox, "other", "two").program(10, "server").samples(
        (10, 10),
        &["serve"],
        7,
    );
    let outcome = sandbox.try_run("syscap merge capture.syscap other -o both");
    assert_has(&outcome.stderr, "1 of its process ids were changed");
    let merged = sandbox.folded("both");
    assert_eq!((merged.under("app"), merged.under("server;serve")), (80_000.0, 7_000.0));
}

#[test]
fn input_past_a_limit_is_refused_with_little_memory() {
    let sandbox = example();
    sandbox.run(
        r"for i in $(seq 17); do echo piece; done >pieces
          large() { (printf $1 | zstd -q; xargs cat <pieces) >$2; }
          yes 'a;b 1' | head -c 64M | zstd -q >piece; large 'a\t1\n' folded
          head -c 64M /dev/zero | zstd -q >piece; large '\1\1\0\0\0\0\0\0' profile.bin; large x embedded
          (yes 'a;' | head -100001 | tr -d '\n'; echo 'z 1') >deep
          gzip <capture.syscap | gzip | zstd -q | gzip >nested
          zstd -q --long=31 < <(cat capture.syscap) >window",
    );
    let mut capture = MadeUp::recorded(&sandbox, "holder", "one");
    let embedded = fs::read(sandbox.path("embedded")).unwrap();
    capture.writer.file(capture.stamp(-1), "syscap.names/1.zst", &*embedded).unwrap();
    drop(capture);
    for (name, status, cause) in [
        ("folded", 2, "larger than 1 GiB"),
        ("profile.bin", 2, "larger than 1 GiB"),
        ("deep", 2, "more than 100000 frames"),
        ("nested", 2, "compressed more than 3 times"),
        ("window", 2, "zstd -d --long=31"),
        ("holder", 0, "passed over: it is larger than 1 GiB"),
    ] {
        let outcome = sandbox.try_run(&format!("ulimit -v 200000; syscap export {name}"));
        assert_eq!(outcome.status, status, "{name}: {outcome:?}");
        assert_has(&outcome.stderr, cause);
    }
    let below = "ulimit -v 200000; head -c 300M < <(zstd -dc folded) | syscap export -";
    assert_has(&sandbox.try_run(below).stderr, "not enough memory");
}

/// Enough samples that they are summed, with a change of program that is told in time or late.
#[test]
fn summed_samples_give_the_figures_of_single_ones() {
    for is_late in [false, true] {
        let sandbox = Sandbox::new();
        let mut capture = MadeUp::recorded(&sandbox, "capture.syscap", "one");
        capture.program(10, "old").samples((10, 10), &["main", "a"], 100_000);
        let exec = (capture.stamp(10), r#"{"name":"new","exec":true}"#);
        if !is_late {
            capture.writer.metadata(exec.0, "syscap.program/1", exec.1).unwrap();
        }
        capture.samples((10, 10), &["main", "a"], 150_000).samples((10, 11), &["b"], 70_000);
        if is_late {
            capture.writer.metadata(exec.0, "syscap.program/1", exec.1).unwrap();
        }
        drop(capture);
        for way in ["", "--from 0s", "<(cat capture.syscap)"] {
            let stacks = sandbox.folded(&format!("--metric samples {way}"));
            let sums = ["old;main;a", "new;main;a", "new;b"].map(|it| stacks.under(it));
            assert_eq!(sums, [100_000.0, 150_000.0, 70_000.0], "{is_late} {way}");
        }
    }
}
