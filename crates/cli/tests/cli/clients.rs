//! Programs that use the Rust crate or the C library: each event is kept, or counted as lost.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assertions::{assert_contains, columns, number, row};
use crate::process::{TIME_LIMIT, eventually};
use crate::sandbox::Sandbox;

fn with_client() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_client("client", "client.c", "");
    sandbox
}

/// Asserts that the kept and the lost events add up to `sent`, and returns how many were lost.
#[track_caller]
fn assert_accounted(sandbox: &Sandbox, sent: &str) -> f64 {
    let info = sandbox.json("info");
    let kinds = ["mark", "log", "counter_values", "sample", "trace", "allocation"];
    let kept: f64 = kinds.iter().map(|kind| number(&info["frames"][kind])).sum();
    let lost = number(&info["lost"]["events"]);
    assert_eq!(kept + lost, sent.trim().parse::<f64>().unwrap(), "{lost} were lost");
    assert_eq!(info["warnings"], json!([]));
    lost
}

const RECORD: &str = "syscap record -q --no-perf --no-counters";

#[test]
fn each_kind_of_event_arrives_from_the_shared_and_the_static_library() {
    let sandbox = Sandbox::new();
    for linking in ["", "--static"] {
        sandbox.build_client("client", "client.c", linking);
        let sent = sandbox.run(&format!("{RECORD} ./client everything; rm client"));
        assert_eq!(assert_accounted(&sandbox, &sent), 0.0);
        let marks = &sandbox.json("report --view marks")["marks"];
        assert_eq!(columns(marks, &["group", "name", "total"]), json!([["test", "plain", 1.5]]));
        let logs = &sandbox.json("report --view logs")["logs"];
        assert_eq!(columns(logs, &["level", "message"]), json!([["warning", "a warning"]]));
        assert_eq!(logs[0]["tid"], logs[0]["pid"]);
        let counters = &sandbox.json("report --view counters")["counters"];
        assert_eq!(
            columns(counters, &["name", "last"]),
            json!([["whole", -40], ["fraction", 0.25]])
        );
        let stacks = sandbox.folded("");
        assert_eq!(
            [stacks.under("main;everything;outer;inner"), stacks.under("client;_start")],
            [1.0; 2],
            "{stacks:?}"
        );
        assert!(stacks.0[0].0.ends_with(";inner;"));
        assert_contains(&sandbox.run("syscap dump"), r#""address":"0x1000","size":64"#);
    }
}

#[test]
fn own_samples_count_no_cpu_time_and_are_marked_when_truncated() {
    let sandbox = with_client();
    sandbox.build("split").record("sh -c './split 100; ./client deep 300'");
    let cpu = sandbox.folded("");
    // The stacks that the client sends end in `inner`. perf may sample the library calls below it.
    assert!(
        !cpu.0.iter().any(|(stack, value)| stack.ends_with(";inner;") && *value > 0.0),
        "{cpu:#?}"
    );
    let own = sandbox.folded("--metric own-samples --focus ^inner$");
    assert!(
        own.0.iter().any(|(stack, _)| stack.starts_with(";client;[truncated];outer;")
            && stack.ends_with(";inner;"))
    );
    assert_contains(&sandbox.run("syscap report"), "the program took 1 sample of itself");
}

#[test]
fn events_of_sixty_four_threads_are_counted_and_kept_apart() {
    let sandbox = with_client();
    assert_accounted(&sandbox, &sandbox.run(&format!("{RECORD} ./client threads 20000")));
    let marks = &sandbox.json("report --view marks --thread worker-7")["marks"];
    assert_eq!(columns(marks, &["name", "count"]), json!([["worker-7", 20000]]));
}

#[test]
fn each_child_of_a_fork_has_its_own_ring_and_counters() {
    let sandbox = with_client();
    assert_accounted(&sandbox, &sandbox.run(&format!("{RECORD} ./client forks 50000")));
    let counters = sandbox.json("report --view counters")["counters"].as_array().unwrap().clone();
    assert_eq!(counters.len(), 3);
    for counter in counters {
        let marks =
            &sandbox.json(&format!("report --view marks --pid {}", counter["pid"]))["marks"];
        let name = ["parent", "child", "grandchild"][number(&counter["last"]) as usize];
        assert_eq!(columns(marks, &["name", "count"]), json!([[name, 50000]]));
    }
}

#[test]
fn a_stopped_recorder_stalls_no_thread_and_what_it_misses_is_counted() {
    let sandbox = with_client();
    let mut job = sandbox.start(&format!("exec {RECORD} ./client threads 45000 wait"));
    job.stop();
    // All 64 threads start, fill their rings and end meanwhile.
    let sent = job.close_input().read_line();
    std::thread::sleep(std::time::Duration::from_secs(1));
    job.signal(Signal::CONT);
    assert_eq!(job.wait(), 0);
    assert!(assert_accounted(&sandbox, &sent) > 0.0);
    assert_contains(
        &sandbox.run("syscap report --view marks"),
        "lost events: a program's ring was full",
    );
}

#[test]
fn every_event_of_a_killed_program_is_kept_or_counted_as_lost() {
    let sandbox = with_client();
    let outcome = sandbox.try_run(&format!("{RECORD} ./client killed 1500000"));
    assert_eq!(outcome.status, 137);
    assert_accounted(&sandbox, &outcome.stdout);
}

#[test]
fn a_program_outlives_its_recorder() {
    let sandbox = with_client();
    let mut job = sandbox.start(&format!("exec {RECORD} ./client threads 20000 wait"));
    job.signal(Signal::KILL);
    job.wait();
    assert_eq!(job.close_input().read_line(), "1280001\n");
}

#[test]
fn events_from_signal_handlers_and_thread_destructors_are_accounted_for() {
    let sandbox = with_client();
    assert_accounted(&sandbox, &sandbox.run(&format!("{RECORD} ./client interrupted 500000")));
    assert!(number(&row(&sandbox.json("report --view marks")["marks"], "handler")["count"]) > 0.0);
    // The client fails if an ended thread leaves its ring mapped, and the recorder fails
    // if it keeps the rings open.
    let sent = sandbox.run(&format!("ulimit -n 512; {RECORD} ./client churn 1000"));
    assert_eq!(assert_accounted(&sandbox, &sent), 0.0);
}

#[test]
fn a_thread_that_gets_no_ring_still_counts_its_drops() {
    let sandbox = with_client();
    let sent = sandbox.run(&format!("{RECORD} ./client hardships 100"));
    assert_eq!(assert_accounted(&sandbox, &sent), 100.0);
    let sent = sandbox.run(&format!("{RECORD} sh -c 'ulimit -v 100000; ./client cramped 100'"));
    assert_eq!(assert_accounted(&sandbox, &sent), 0.0);
}

#[test]
fn a_plug_in_with_the_static_library_inside_can_be_unloaded() {
    let sandbox = Sandbox::new();
    let archive = "-shared -fPIC -Wl,--as-needed -l:libsyscap.a";
    sandbox.build_client("host", "plug_in.c", "").build_client("inner.so", "plug_in.c", archive);
    assert!(!sandbox.run("ldd inner.so").contains("syscap"));
    sandbox.run(&format!("{RECORD} ./host ./inner.so"));
    assert_accounted(&sandbox, "1");
}

#[test]
#[ignore = "needs root"]
fn a_thread_in_a_pid_namespace_is_known_by_its_outer_id() {
    let sandbox = with_client();
    let mut job =
        sandbox.start(&format!("exec {RECORD} unshare --pid --fork ./client inside 5 wait"));
    // The capture gets its name only after the command has started.
    eventually(|| sandbox.path("capture.syscap").exists().then_some(()));
    eventually(|| (sandbox.json("info")["frames"]["mark"] == 1).then_some(()));
    assert_eq!(job.close_input().wait(), 0);
    assert_eq!(
        row(&sandbox.json("report --view marks --thread client")["marks"], "inside")["count"],
        5
    );
}

#[test]
fn no_event_but_the_first_makes_a_system_call() {
    let sandbox = with_client();
    assert_eq!(
        assert_accounted(&sandbox, &sandbox.run(&format!("{RECORD} ./client quiet 1000"))),
        0.0
    );
}

#[test]
fn either_connection_variable_is_enough_and_stale_values_do_no_harm() {
    let sandbox = with_client();
    for without in ["unset SYSCAP_RECORDER", r#"eval "exec $SYSPROF_CONTROL_FD>&-""#] {
        let sent = sandbox.run(&format!("{RECORD} bash -c '{without}; ./client threads 100'"));
        assert_eq!(assert_accounted(&sandbox, &sent), 0.0);
        assert_eq!(
            sandbox.json("report --view marks --thread worker-63")["marks"][0]["count"],
            100
        );
    }
    let stale = "SYSCAP_RECORDER=syscap-gone:0 SYSPROF_CONTROL_FD=1 ./client everything; ./client everything";
    assert_eq!(sandbox.run(stale), "9\n9\n");
}

#[test]
fn a_client_that_corrupts_its_ring_does_not_affect_other_clients() {
    let sandbox = with_client();
    sandbox.build("chain");
    for seed in 1..=3 {
        let stacks = sandbox.profile(&format!(
            "sh -c './client scribble {seed} & ./client honest 200000; ./chain; wait'"
        ));
        assert!(stacks.under("main;a;b;spin") > 100_000.0);
        assert_eq!(row(&sandbox.json("report --view marks")["marks"], "honest")["count"], 200_000);
        let info = sandbox.json("info");
        assert_eq!(info["damaged"], false);
        // A random timestamp from the ring would stretch the capture beyond any possible run.
        assert!(number(&info["duration"]) < TIME_LIMIT.as_micros() as f64);
        assert_contains(&info["warnings"].to_string(), "a program overwrote its ring");
        sandbox.run("for view in logs counters processes; do syscap report --view $view; done");
    }
}

#[test]
fn rust_events_are_safe_in_allocators_destructors_and_their_own_formatting() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.build_rust_client("client").run("./client-rs"),
        "",
        "nothing is formatted without a recorder"
    );
    assert_eq!(sandbox.run(&format!("{RECORD} ./client-rs")), "formatted\n");
    assert_eq!(assert_accounted(&sandbox, "12"), 2.0);
    let logs = &sandbox.json("report --view logs")["logs"];
    assert_eq!(
        columns(logs, &["message"]),
        json!([["from a destructor"], ["meddled"], ["meddled"]])
    );
    assert_eq!(row(&sandbox.json("report --view marks")["marks"], "explicit")["total"], 18_000.0);
    assert_contains(&sandbox.run("syscap dump"), &format!(r#""message":"7{}""#, "é".repeat(99)));
    let load = &sandbox.json("report --view counters")["counters"];
    assert_eq!(columns(load, &["min", "max"]), json!([[1.5, 2.5]]));
    assert_eq!(sandbox.folded("").under("client::main;client::sampled"), 1.0);
}

#[test]
fn the_library_examples_give_their_documented_profiles() {
    let sandbox = Sandbox::new();
    let all = sandbox.build_rust_client("client").profile("./frames");
    let slow = sandbox.folded("--during frame --slower-than 80ms");
    assert_eq!(slow.under("frames::reload_fonts"), all.under("frames::reload_fonts"));
    assert!(
        slow.under("frames::reload_fonts") > 0.0
            && slow.under("frames::paint") < all.under("frames::paint") / 2.0
    );

    sandbox.run("./bridges; syscap record -q ./bridges");
    let logs = &sandbox.json("report --view logs")["logs"];
    let expected =
        json!([["warning", "the database is slow tries=3"], ["info", "served 512 bytes"]]);
    assert_eq!(columns(logs, &["level", "message"]), expected);
    assert_contains(
        &sandbox.run("syscap dump"),
        r#""group":"bridges","name":"request","message":"path=\"/index\"""#,
    );

    sandbox.build_client("jobs", "../../../capi/examples/jobs.c", "").record("./jobs");
    let marks: Value = columns(&sandbox.json("report --view marks")["marks"], &["name", "count"]);
    assert_eq!(marks, json!([["batch", 1], ["job", 10]]));
}

#[test]
#[ignore = "needs root"]
fn both_clients_events_arrive_under_sysprofs_recorder() {
    let sandbox = with_client();
    sandbox.build_rust_client("client");
    sandbox.run("$FIXTURES/with_sysprofd.sh sysprof-cli --no-perf capture.syscap -- sh -c './client everything; ./frames; sleep 0.3'");
    let marks = columns(&sandbox.json("report --view marks")["marks"], &["name", "count"]);
    assert_eq!(marks, json!([["frame", 30], ["plain", 1]]));
    assert_eq!(sandbox.json("report --view logs")["logs"].as_array().unwrap().len(), 4);
    let counters = &sandbox.json("report --view counters")["counters"];
    let ranges = ["queue", "whole", "fraction"]
        .map(|name| json!([row(counters, name)["min"], row(counters, name)["max"]]));
    assert_eq!(ranges, [json!([0, 29]), json!([-40, -40]), json!([0.25, 0.25])]);
}
