//! Sysprof's C library reads the captures that syscap writes, and syscap reads Sysprof's.

use serde_json::{Value, json};

use crate::assertions::{assert_contains, number};
use crate::sandbox::Sandbox;

const SYSPROF: &str = "$(pkg-config --cflags --libs sysprof-4)";

#[test]
fn sysprof_reads_every_capture_frame_and_finds_symbols_without_the_binaries() {
    let sandbox = Sandbox::new();
    sandbox.build_as("read", "sysprof_read.c", SYSPROF).build("chain").build("forks");
    sandbox.run("syscap record -q -o a ./chain; syscap record -q -o b ./forks; rm chain forks; syscap merge a b -o both");
    let chains = [
        ("a", "spin;b;a;main;"),
        ("b", "in_child;main;"),
        ("both", "spin;b;a;main;"),
        ("both", "in_child;main;"),
    ];
    for (capture, chain) in chains {
        let read = sandbox.run(&format!("./read {capture}"));
        let frames = sandbox.json(&format!("info {capture}"))["frames"].clone();
        assert_eq!(
            read.lines().count() as f64,
            frames.as_object().unwrap().values().map(number).sum::<f64>()
        );
        let outermost_first: Vec<&str> = chain.split_terminator(';').rev().collect();
        let ours = sandbox
            .folded(&format!("--metric samples {capture}"))
            .under(&outermost_first.join(";"));
        assert!(ours > 50.0);
        assert_eq!(read.matches(chain).count() as f64, ours);
    }
    assert_contains(&sandbox.run("./read a"), "process ./chain\n");
}

#[track_caller]
fn assert_sysprof_finds_all_symbols(sandbox: &Sandbox, milliseconds: u32) {
    sandbox.build_as("read", "sysprof_read.c", SYSPROF).build("split");
    sandbox.record(&format!("./split {milliseconds}"));
    let stacks = sandbox.run("./read capture.syscap");
    assert!(!stacks.contains('?'), "{stacks}");
    assert_contains(&stacks, "light;main;");
}

#[test]
fn sysprof_finds_the_symbols_of_an_unprivileged_recording() {
    assert_sysprof_finds_all_symbols(&Sandbox::unprivileged(), 200);
}

/// With kernel frames, one more embedded file comes before `__symbols__`.
#[test]
#[ignore = "needs root"]
fn sysprof_finds_the_symbols_of_a_recording_with_kernel_frames() {
    for milliseconds in [700, 1200] {
        assert_sysprof_finds_all_symbols(&Sandbox::new(), milliseconds);
    }
}

#[test]
fn what_sysprof_writes_reads_back_field_for_field() {
    let sandbox = Sandbox::new();
    sandbox.build_as("write", "sysprof_write.c", SYSPROF).run("./write capture.syscap");
    let dump = sandbox.run("syscap dump");
    let mut frames: Vec<Value> =
        dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let script = "0xe000000000000001";
    let jitmap = frames.remove(0);
    assert_eq!(jitmap["names"], json!([{ "address": script, "name": "script" }]));
    let counter = |id, name, description, value: Value| {
        json!({ "id": id, "category": "queue", "name": name, "description": description,
                "float": value.is_f64(), "value": value })
    };
    let expected = [
        json!({ "type": "timestamp", "time": 1, "cpu": -1, "pid": -1 }),
        json!({ "type": "sample", "time": 2, "tid": 71, "stack": [script, "0x1234"] }),
        json!({ "type": "map", "time": 3, "start": "0x1000", "end": "0x2000", "offset": 4096,
                "inode": 99, "path": "/no/such/app", "build_id": null }),
        json!({ "type": "process", "time": 4, "command": "/no/such/app --fast" }),
        json!({ "type": "fork", "time": 5, "child": 72 }),
        json!({ "type": "exit", "time": 6, "pid": 72 }),
        json!({ "type": "counter_definitions", "time": 8,
                "counters": [counter(1, "length", "jobs", json!(-4)), counter(2, "load", "", json!(0.5))] }),
        json!({ "type": "counter_values", "time": 9,
                "values": [{ "id": 1, "value": 40 }, { "id": 2, "value": 2.25 }] }),
        json!({ "type": "mark", "time": 10, "duration": 500, "group": "ui", "name": "frame", "message": "slow" }),
        json!({ "type": "metadata", "time": 11, "id": "build", "value": "release" }),
        json!({ "type": "log", "time": 12, "severity": 16, "domain": "net", "message": "timed out" }),
        json!({ "type": "file_chunk", "time": 13, "path": "/etc/x", "last": true, "data": "6869" }),
        json!({ "type": "allocation", "time": 14, "tid": 71, "address": "0xbeef", "size": 64, "stack": ["0x1234"] }),
        json!({ "type": "overlay", "time": 15, "layer": 2, "source": "/layer", "destination": "/usr" }),
    ];
    let with_defaults = |mut frame: Value| {
        for (key, default) in [("cpu", 1), ("pid", 70)] {
            frame.as_object_mut().unwrap().entry(key).or_insert(default.into());
        }
        frame
    };
    assert_eq!(frames, expected.map(with_defaults));
    // The mapping and the JIT name both come after the sample.
    assert_eq!(sandbox.run("syscap export"), "app;app+0x1233;script 1\n");
}
