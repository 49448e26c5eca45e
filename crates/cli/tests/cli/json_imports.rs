//! syscap reads the JSON of V8, speedscope and the Firefox Profiler, and names the formats that it does not.

use crate::assertions::{assert_contains, assert_near};
use crate::sandbox::Sandbox;

#[test]
fn a_profile_of_node_has_its_functions_and_its_length() {
    let sandbox = Sandbox::new();
    sandbox.run("node --no-turbo-inlining --cpu-prof --cpu-prof-name profile $FIXTURES/hot.js");
    let figures = sandbox.run("node -p 'p = JSON.parse(fs.readFileSync(\"profile\")); `${p.samples.length} ${p.endTime - p.startTime - p.timeDeltas[0]}`'");
    let (samples, micros) = figures.trim().split_once(' ').unwrap();
    assert_eq!(sandbox.folded("profile --metric samples").total(), samples.parse::<f64>().unwrap());
    assert_near(sandbox.folded("profile").total(), micros.parse().unwrap(), 0.001);

    let in_hot = sandbox.run(
        r#"node -p 'p = JSON.parse(fs.readFileSync("profile"));
            named = (name) => p.nodes.filter((node) => node.callFrame.functionName == name);
            called = named("caller").flatMap((node) => node.children);
            hot = named("hot").map((node) => node.id).filter((id) => called.includes(id));
            String(p.samples.filter((id) => hot.includes(id)).length)'"#,
    );
    let in_hot: f64 = in_hot.trim().parse().unwrap();
    assert!(in_hot > 0.0);
    assert_eq!(sandbox.folded("profile --metric samples").under("caller;hot"), in_hot);
}

#[test]
fn exports_for_speedscope_and_firefox_read_back_with_the_same_shares() {
    let sandbox = Sandbox::new();
    let original = sandbox.build("split").profile("./split 400");
    for format in ["speedscope", "firefox"] {
        sandbox.run(&format!("syscap export --format {format} | gzip >exported"));
        let stacks = sandbox.folded("exported");
        assert_near(
            stacks.under("main;heavy") / stacks.total(),
            original.under("main;heavy") / original.total(),
            0.02,
        );
        assert_contains(
            &sandbox.try_run("zcat exported | head -c 500 | syscap report -").stderr,
            "damaged or cut short",
        );
    }
}

#[test]
fn events_of_speedscope_give_self_times() {
    let profile = r#"{"shared": {"frames": [{"name": "a"}, {"name": "b"}]}, "profiles": [{"unit": "milliseconds", "events": [
        {"type": "O", "at": 0, "frame": 0}, {"type": "O", "at": 1, "frame": 1},
        {"type": "C", "at": 3.5, "frame": 1}, {"type": "C", "at": 4, "frame": 0}]}]}"#;
    assert_eq!(
        Sandbox::new().run(&format!("syscap export - <<<'{profile}' | sort")),
        "a 1500\na;b 2500\n"
    );
}

#[test]
fn addresses_from_samply_are_resolved_with_the_binary() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run(
        r#"address=$((16#$(nm chain | awk '$3 == "b" { print $1 }') + 1))
           cat >profile <<END
{"meta": {}, "libs": [{"name": "chain", "path": "$PWD/chain", "codeId": "$(readelf -n chain | awk '/Build ID/ { print $3 }')"}],
 "threads": [{"name": "chain", "pid": "7", "tid": "7", "samples": {"stack": [0, 0], "weight": [1, 2]},
  "stringArray": ["0x1", "chain"], "stackTable": {"frame": [0], "prefix": [null]},
  "frameTable": {"func": [0], "address": [$address]}, "funcTable": {"name": [0], "resource": [0]},
  "resourceTable": {"name": [1], "lib": [0]}}]}
END"#,
    );
    assert_eq!(sandbox.run("syscap export profile"), "chain;b 3\n");
    assert_contains(
        &sandbox.run("mkdir moved; mv chain moved; COLUMNS=300 syscap report profile"),
        "--symbol-dir",
    );
    assert_eq!(sandbox.run("syscap export profile --symbol-dir moved"), "chain;b 3\n");
}

#[test]
fn other_formats_are_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run(
        "valgrind -q --tool=callgrind --callgrind-out-file=callgrind ./chain 1
         heaptrack -o heaptrack ./chain 1 >/dev/null; mv heaptrack.* heaptrack
         java -XX:StartFlightRecording=filename=flight -version 2>&1
         syscap record -q ./chain 20; syscap export --format chrome -o chrome",
    );
    for (file, name) in [
        ("callgrind", "callgrind"),
        ("heaptrack", "heaptrack"),
        ("flight", "JFR"),
        ("chrome", "Chrome"),
    ] {
        let refusal = sandbox.try_run(&format!("syscap report - <{file}"));
        assert_eq!(refusal.status, 2);
        assert_contains(&refusal.stderr, name);
    }
}
