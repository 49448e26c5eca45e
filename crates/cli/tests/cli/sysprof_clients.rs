//! Programs that were built for Sysprof's recorder work under syscap's.

use serde_json::json;

use crate::assertions::{assert_contains, columns, number, row};
use crate::sandbox::Sandbox;

const COLLECTOR: &str = "$(pkg-config --cflags --libs sysprof-capture-4)";

/// With more marks, the number that arrive would depend on speed. The benchmark measures that.
#[test]
fn sysprofs_collector_delivers_its_marks_and_each_threads_counter_stays_separate() {
    let sandbox = Sandbox::new();
    sandbox
        .build_as("client", "sysprof_client.c", COLLECTOR)
        .record("--no-counters ./client 500000");
    assert_eq!(sandbox.json("report --view marks")["marks"][0]["count"], 500_000);
    assert_eq!(sandbox.json("report --view logs")["logs"][0]["message"], "a warning");
    let counters = &sandbox.json("report --view counters")["counters"];
    for (name, value) in [("one", 3), ("another", 7)] {
        let counter = json!([row(counters, name)]);
        assert_eq!(columns(&counter, &["count", "min", "max"]), json!([[100, value, value]]));
    }
}

#[test]
fn a_gtk_program_shows_its_frames() {
    let sandbox = Sandbox::new();
    sandbox.build_as("window", "window.c", "$(pkg-config --cflags --libs gtk4)");
    sandbox.run(
        "GSK_RENDERER=cairo GTK_A11Y=none GDK_BACKEND=x11 xvfb-run -a syscap record -q ./window",
    );
    let marks = &sandbox.json("report --view marks")["marks"];
    assert!(number(&row(marks, "frameclock cycle")["count"]) >= 20.0);
    assert!(sandbox.folded("--during 'frameclock cycle'").total() > 0.0);
}

/// Debian builds GJS without its profiler, so a program that writes the same kind of capture stands in.
#[test]
fn a_childs_samples_are_the_default_only_with_gjs() {
    let sandbox = Sandbox::new();
    sandbox.build_as("trace", "sysprof_trace.c", COLLECTOR).build("chain");
    sandbox.record("--gjs sh -c './trace GJS_TRACE_FD; ./chain 50'");
    assert_eq!(sandbox.folded("").under("trace;GJS_TRACE_FD"), 5.0);
    assert_contains(&sandbox.run("syscap report"), "GJS's own 5 samples; --metric cpu shows");

    sandbox.record("--gtk sh -c './trace GTK_TRACE_FD; ./chain 50'");
    assert_eq!(sandbox.json("report")["metric"], "cpu");
}

#[test]
fn the_report_says_when_gjs_sent_nothing() {
    let sandbox = Sandbox::new();
    sandbox.record("--gjs true");
    assert_contains(&sandbox.run("syscap report"), "--gjs was given, but GJS sent no samples");
    assert_eq!(sandbox.json("report")["metric"], "cpu");
}

#[test]
fn captures_that_children_write_are_merged_with_their_own_names_and_counters() {
    let sandbox = Sandbox::new();
    let variables = ["SYSPROF_TRACE_FD", "GJS_TRACE_FD", "GTK_TRACE_FD"];
    let output =
        sandbox.build_as("trace", "sysprof_trace.c", COLLECTOR).build("chain").run(&format!(
            "syscap record -q --use-trace-fd --gjs --gtk -e A=b=c -- \
             sh -c 'for name in {}; do ./trace $name; done; ./chain; echo $GJS_ENABLE_PROFILER $A'",
            variables.join(" ")
        ));
    assert_eq!(output, "1 b=c\n");
    sandbox.folded("--metric cpu").assert_mostly("main;a;b;spin");
    let samples = sandbox.folded("--metric own-samples");
    let marks = &sandbox.json("report --view marks")["marks"];
    for variable in variables {
        assert_eq!(samples.under(&format!("trace;{variable}")), 5.0);
        assert_eq!(row(marks, variable)["total"], 5.0);
    }
    let counters = sandbox.json("report --view counters")["counters"].as_array().unwrap().clone();
    assert_eq!(
        counters.iter().filter(|counter| counter["name"] == "heap" && counter["max"] == 9).count(),
        3
    );

    sandbox.run("syscap record -qf --use-trace-fd bash -c 'echo nonsense >&$SYSPROF_TRACE_FD'; test ! -e capture.syscap.old");
    assert_contains(
        &sandbox.run("syscap report"),
        "what was written to SYSPROF_TRACE_FD is left out",
    );
}
