//! Short waits, and the system calls in which a program blocks or uses the kernel's CPU time.

use serde_json::Value;

use crate::assertions::{assert_contains, assert_near, number};
use crate::sandbox::{Sandbox, require_perf_event_paranoid};

fn call<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["syscalls"].as_array().unwrap().iter().find(|row| row["call"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

#[test]
fn waits_far_below_a_millisecond_get_their_stacks_and_shares() {
    let sandbox = Sandbox::unprivileged();
    let printed = sandbox.build("short_waits").run("syscap record -q --waits ./short_waits");
    let [napping, asking] =
        [0, 1].map(|at| printed.split_whitespace().nth(at).unwrap().parse::<f64>().unwrap());
    let report = sandbox.json("report --view syscalls --focus '^(naps|asks)$'");
    assert!(number(&report["trust"]["unexplained_wait_share"]) < 0.1, "{report:#}");
    let read = &call(&report, "read")["places"][0];
    let sleep = &call(&report, "clock_nanosleep")["places"][0];
    assert_eq!([&read["function"], &sleep["function"]], ["asks", "naps"]);
    assert!(read["target"].as_str().unwrap().starts_with("pipe:"), "{read}");
    let [read, sleep] = [read, sleep].map(|place| number(&place["blocked"]));
    assert_near(read / (read + sleep), asking / (asking + napping), 0.25);
    assert_contains(&sandbox.run("syscap report --metric wait"), "Estimated from similar waits");
}

#[test]
fn commits_of_sqlite_lead_with_the_call_and_file_that_strace_shows() {
    let sandbox = Sandbox::unprivileged();
    assert_ne!(sandbox.run("stat -f -c %T ."), "tmpfs\n", "this test needs a TMPDIR on a disk");
    // The journal persists, because on some disks its deletion takes longer than the syncs. An alarm
    // ends the commits, because disks differ a hundredfold in speed.
    sandbox.run(
        "(echo 'pragma journal_mode=persist; create table t(x);'; seq -f 'insert into t values(%g);' 99999) >commits.sql
         head commits.sql | strace -y -o trace sqlite3 db; rm db db-journal
         syscap record -q --waits bash -c 'exec perl -e \"alarm 3; exec qw(sqlite3 db)\"' <commits.sql || [ $? = 142 ]",
    );
    let report = sandbox.json("report --view syscalls");
    assert!(number(&report["trust"]["unexplained_wait_share"]) < 0.1, "{report:#}");
    let top = &report["syscalls"][0];
    assert_eq!(top["call"], "fdatasync", "{report:#}");
    let file = top["places"]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|place| place["target"].as_str())
        .unwrap();
    sandbox.run(&format!("grep -q '^fdatasync([0-9]*<{file}>' trace"));
}

#[test]
fn an_ordinary_users_kernel_time_lands_on_its_call_or_the_report_names_the_flag() {
    require_perf_event_paranoid(2);
    let sandbox = Sandbox::unprivileged();
    let command = "dd if=/dev/urandom of=/dev/null bs=1M count=300 status=none";
    sandbox.record(command);
    assert_contains(&sandbox.run("COLUMNS=300 syscap report"), "record with --waits");

    sandbox.record(&format!("--waits {command}"));
    let report = sandbox.json("report --view syscalls");
    let top = &report["syscalls"][0];
    assert_eq!([&top["call"], &top["places"][0]["target"]], ["read", "/dev/urandom"]);
    let cpu = number(&sandbox.json("report")["total"]);
    assert_near(number(&top["kernel"]), cpu, 0.3);

    // Every view gives the same CPU time.
    assert_near(
        number(&sandbox.json("report --view processes")["processes"][0]["total"]),
        cpu,
        0.001,
    );
    assert_near(number(&sandbox.json("report --metric wait")["waits"][0]["cpu"]), cpu, 0.001);
}

#[test]
fn a_connection_is_named_by_its_addresses() {
    let sandbox = Sandbox::unprivileged();
    let port = sandbox.run(
        r#"syscap record -q --waits /usr/bin/python3 -c '
import socket, threading
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1])
client = socket.create_connection(server.getsockname())
threading.Timer(0.3, server.accept()[0].close).start()
client.recv(1)'"#,
    );
    let report = sandbox.json("report --view syscalls");
    let target = call(&report, "recvfrom")["places"][0]["target"].as_str().unwrap();
    assert_contains(target, &format!("127.0.0.1:{}", port.trim()));
}

#[test]
fn the_sleeps_of_ruby_and_java_are_sleeps() {
    let sandbox = Sandbox::unprivileged();
    sandbox.run(
        "echo 'class Nap { public static void main(String[] a) throws Exception { Thread.sleep(600); } }' >Nap.java
         javac Nap.java",
    );
    for command in ["ruby -e 'sleep 0.6'", "java Nap"] {
        sandbox.record(&format!("--waits {command}"));
        let sleeping = sandbox.folded("--metric wait --thread 'ruby|java'").under("[sleep]");
        assert_near(sleeping, 600_000.0, 0.2);
    }
}

#[test]
fn a_program_that_shares_its_cpu_is_said_to_wait_for_one() {
    let sandbox = Sandbox::new();
    let cpu = "taskset -c $(grep -Po 'Cpus_allowed_list:\\s*\\K\\d+' /proc/self/status)";
    let _rivals =
        sandbox.start(&format!("for i in 1 2 3; do {cpu} yes >/dev/null & done; echo; wait"));
    sandbox.build("split").record(&format!("{cpu} ./split 100"));
    let report = sandbox.run("COLUMNS=300 syscap report");
    assert_contains(&report, "waited for a CPU");
    assert!(!report.contains("mostly waited;"), "{report}");
}
