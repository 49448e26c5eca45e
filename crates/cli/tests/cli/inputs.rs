//! Input files that are compressed, truncated, damaged, merged, too large, or not captures at all.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use syscap_format::Tid;

use crate::assertions::{assert_contains, assert_near, number};
use crate::sandbox::Sandbox;
use crate::synthetic::{CaptureBuilder, example};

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
fn a_truncated_capture_is_read_as_far_as_possible_with_a_warning() {
    let sandbox = example();
    sandbox.run(
        "head -c -20 capture.syscap > cut; (cat capture.syscap; head -c 9999 /dev/zero) > zeros
         gzip < capture.syscap | head -c -4 > cut.gz",
    );
    for (name, samples) in [("cut", 99), ("zeros", 100), ("cut.gz", 100)] {
        assert_eq!(sandbox.json(&format!("report {name}"))["samples"], samples);
        assert_contains(
            &sandbox.run(&format!("syscap report {name}")),
            "the capture is damaged at byte",
        );
        for command in ["export", "dump", "merge -o merged"] {
            let outcome = sandbox.try_run(&format!("syscap {command} {name}"));
            assert_eq!(outcome.status, 0);
            assert_contains(&outcome.stderr, "the capture is damaged at byte");
        }
        assert_eq!(sandbox.json("report merged")["samples"], samples);
    }
}

#[test]
fn a_file_that_is_not_a_capture_is_refused_with_the_cause() {
    let sandbox = example();
    sandbox.run(
        "mkdir folder; touch empty; echo words > text; xz -k capture.syscap; head -c 99 capture.syscap > stub",
    );
    let refusals = [
        ("missing", "there is no file missing"),
        ("empty", "cannot read empty: it is empty"),
        ("text", "in no format that syscap knows"),
        ("stub", "ends inside its header"),
        ("capture.syscap.xz", "unpack it with `unxz`"),
        ("folder", "folder"),
    ];
    for (name, cause) in refusals {
        for command in ["report", "info", "dump", "export", "merge -o out"] {
            let outcome = sandbox.try_run(&format!("syscap {command} {name}"));
            assert_eq!(outcome.status, 2, "{command} {name}");
            assert_contains(&outcome.stderr, cause);
        }
    }
}

#[test]
fn corrupted_bytes_never_make_a_command_panic() {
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
        for (position, byte) in changes {
            changed[8 + position.index(bytes.len() - 8)] = byte;
        }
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
fn another_recorders_capture_is_measured_in_samples_with_unknown_losses() {
    let sandbox = Sandbox::new();
    let mut capture = CaptureBuilder::foreign(&sandbox, "capture.syscap");
    capture.samples((5, 5), &["run", "eval"], 3);
    capture.writer.sample(capture.stamp(5), Tid(5), &[]).unwrap();
    capture.writer.process(capture.stamp(5), "/usr/bin/gjs app.js").unwrap();
    capture.writer.metadata(capture.stamp(5), "syscap.future/9", "{}").unwrap();
    drop(capture);
    assert_eq!(sandbox.run("syscap export"), "gjs;run;eval 3\ngjs;[no stack] 1\n");
    let report = sandbox.run("syscap report");
    for phrase in [
        "Samples lost: unknown",
        "does not state its sampling period",
        "a newer syscap may read it",
    ] {
        assert_contains(&report, phrase);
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
    let [a, b, merged] = ["a", "b.zst", "capture.syscap"].map(|name| sandbox.folded(name));
    assert_eq!(merged.total(), a.total() + b.total());
    assert_eq!(merged.under("a;b;spin"), a.under("main;a;b;spin"));
    assert_eq!(merged.under("heavy"), b.under("main;heavy"));
    assert_near(number(&sandbox.json("report")["trust"]["cpu_counted"]), 550_000.0, 0.15);
}

#[test]
fn a_merge_keeps_one_pid_on_two_machines_apart() {
    let sandbox = example();
    CaptureBuilder::recorded(&sandbox, "other", "two").program(10, "server").samples(
        (10, 10),
        &["serve"],
        7,
    );
    let outcome = sandbox.try_run("syscap merge capture.syscap other -o both");
    assert_contains(&outcome.stderr, "1 of its process ids were renumbered");
    let merged = sandbox.folded("both");
    assert_eq!((merged.under("app"), merged.under("server;serve")), (80_000.0, 7_000.0));
}

#[test]
fn input_past_a_limit_is_refused_with_little_memory() {
    let sandbox = example();
    sandbox.run(
        r"for i in $(seq 17); do echo block; done >blocks
          large() { (printf $1 | zstd -q; xargs cat <blocks) >$2; }
          yes 'a;b 1' | head -c 64M | zstd -q >block; large 'a\t1\n' folded
          head -c 64M /dev/zero | zstd -q >block; large '\1\1\0\0\0\0\0\0' profile.bin; large x embedded
          (yes 'a;' | head -100001 | tr -d '\n'; echo 'z 1') >deep
          gzip <capture.syscap | gzip | zstd -q | gzip >nested
          zstd -q --long=31 < <(cat capture.syscap) >window",
    );
    let mut capture = CaptureBuilder::recorded(&sandbox, "holder", "one");
    let embedded = fs::read(sandbox.path("embedded")).unwrap();
    capture.writer.file(capture.stamp(-1), "syscap.names/1.zst", &*embedded).unwrap();
    drop(capture);
    for (name, status, cause) in [
        ("folded", 2, "larger than 1 GiB"),
        ("profile.bin", 2, "larger than 1 GiB"),
        ("deep", 2, "more than 100000 frames"),
        ("nested", 2, "compressed more than 3 times"),
        ("window", 2, "zstd -d --long=31"),
        ("holder", 0, "skipped: it is larger than 1 GiB"),
    ] {
        let outcome = sandbox.try_run(&format!("ulimit -v 200000; syscap export {name}"));
        assert_eq!(outcome.status, status, "{name}: {outcome:?}");
        assert_contains(&outcome.stderr, cause);
    }
    let below = "ulimit -v 200000; head -c 300M < <(zstd -dc folded) | syscap export -";
    assert_contains(&sandbox.try_run(below).stderr, "not enough memory");
}

/// The capture has so many samples that the loader sums equal ones. Its exec is written either in
/// time order, or after the new program's samples.
#[test]
fn summed_samples_give_the_figures_of_single_ones() {
    for is_late in [false, true] {
        let sandbox = Sandbox::new();
        let mut capture = CaptureBuilder::recorded(&sandbox, "capture.syscap", "one");
        capture.program(10, "old").samples((10, 10), &["main", "a"], 100_000);
        let exec_stamp = capture.stamp(10);
        let program = r#"{"name":"new","exec":true}"#;
        if !is_late {
            capture.writer.metadata(exec_stamp, "syscap.program/1", program).unwrap();
        }
        capture.samples((10, 10), &["main", "a"], 150_000).samples((10, 11), &["b"], 70_000);
        if is_late {
            capture.writer.metadata(exec_stamp, "syscap.program/1", program).unwrap();
        }
        drop(capture);
        for input in ["", "--from 0s", "<(cat capture.syscap)"] {
            let stacks = sandbox.folded(&format!("--metric samples {input}"));
            let sums = ["old;main;a", "new;main;a", "new;b"].map(|frames| stacks.under(frames));
            assert_eq!(sums, [100_000.0, 150_000.0, 70_000.0], "{is_late} {input}");
        }
    }
}
