//! The chain of processes and threads that sets the elapsed time.

use serde_json::Value;

use crate::assertions::{assert_contains, assert_near, number};
use crate::locks::with_locks;
use crate::sandbox::Sandbox;

/// The microseconds that the path spends in the threads that `is_counted` accepts.
fn time_on_path(path: &Value, is_counted: impl Fn(&Value) -> bool) -> f64 {
    let threads = path["threads"].as_array().unwrap().iter();
    threads.filter(|thread| is_counted(thread)).map(|thread| number(&thread["time"])).sum()
}

#[test]
fn a_slow_generator_sets_the_time_of_a_build() {
    let sandbox = Sandbox::unprivileged();
    sandbox.build("deny_perf").run(
        r"printf 'sleep 1.2\n' >generate.sh
          printf 'late: a b c d header\nearly: header a b c d\nheader:\n\t@sh generate.sh\na b c d:\n\t@sleep 0.3\n' >Makefile",
    );
    for prefix in ["", "./deny_perf"] {
        sandbox.run(&format!("{prefix} syscap record -q --waits -o late make -j2 late"));
        let path = sandbox.json("report late --view critical-path")["critical-path"].clone();
        assert_near(time_on_path(&path, |thread| thread["command"] == "sleep 1.2"), 1.2e6, 0.15);
        assert_near(time_on_path(&path, |thread| thread["command"] == "sleep 0.3"), 0.6e6, 0.25);
        assert_contains(
            &sandbox.run("syscap report late --view critical-path"),
            "sleep 1.2 < sh generate.sh",
        );
    }
    sandbox.record("--waits -o early make -j2 early");
    let elapsed = sandbox.json("diff late early --metric elapsed")["elapsed"].clone();
    assert_near(number(&elapsed["change"]), -0.6e6, 0.6);
}

#[test]
fn the_path_of_a_threaded_program_follows_its_longest_thread() {
    let sandbox = with_locks(Sandbox::unprivileged());
    sandbox.record("--waits ./locks phases");
    let path = sandbox.json("report --view critical-path")["critical-path"].clone();
    let time_of = |function: &str| {
        time_on_path(&path, |thread| {
            thread["parts"].as_array().unwrap().iter().any(|part| part["function"] == function)
        })
    };
    assert!(time_of("load") >= 300_000.0 && time_of("long_part") >= 500_000.0, "{path:#}");
    assert_eq!(time_of("short_part"), 0.0, "{path:#}");
    assert_near(number(&path["parallelism"]) * number(&path["elapsed"]), 500_000.0, 0.2);
    assert!(number(&path["serial_phases"][0]["time"]) > 280_000.0, "{path:#}");
}
