//! syscap reads the files of other profilers: `perf.data`, pprof and folded stacks.

use crate::assertions::{assert_contains, assert_near, number};
use crate::sandbox::Sandbox;

const PERF: &str = "perf record -q --no-bpf-event -N -F 1000";

fn count_perf_samples(sandbox: &Sandbox, file: &str, options: &str) -> f64 {
    sandbox.run(&format!("perf script -i {file} {options} | grep -c .")).trim().parse().unwrap()
}

#[test]
fn perf_data_gives_complete_symbolized_stacks_from_a_file_a_pipe_or_compressed() {
    let sandbox = Sandbox::new();
    let dwarf = format!("{PERF} -e cpu-clock --call-graph dwarf");
    sandbox.build("chain").run(&format!(
        "{dwarf} -o file sh -c './chain; true'; {dwarf} -z -o compressed ./chain; {dwarf} -o - ./chain >pipe; gzip -k file"
    ));
    for input in ["file", "compressed", "pipe", "- <file.gz", "- < <(cat pipe)"] {
        let stacks = sandbox.folded(input);
        stacks.assert_mostly("main;a;b;spin");
        assert!(stacks.under("chain;_start") > 0.9 * stacks.total(), "{input}: {stacks:#?}");
    }
    let samples = sandbox.folded("file --metric samples").total();
    assert_eq!(samples, count_perf_samples(&sandbox, "file", "-F time"));
    assert_eq!(sandbox.folded("file").total(), 1000.0 * samples);

    let truncated = sandbox.try_run(
        "head -c $(($(stat -c %s file) / 2)) file | syscap report - --metric samples --json",
    );
    assert_contains(&truncated.stdout, "the file is cut short");
    assert_near(
        number(&serde_json::from_str::<serde_json::Value>(&truncated.stdout).unwrap()["total"]),
        samples / 2.0,
        0.2,
    );

    assert_contains(&sandbox.run("head -c -3 pipe | syscap report -"), "the file is cut short");
    assert!(!sandbox.run("syscap report pipe").contains("the file is cut short"));

    sandbox.build_as("chain", "split.c", "");
    assert_eq!(
        sandbox.folded("file").containing("heavy") + sandbox.folded("file").containing("light"),
        0.0
    );
}

#[test]
fn perf_data_has_call_chains_and_a_choice_of_events() {
    let sandbox = Sandbox::new();
    sandbox.build_as("chain", "chain.c", "-O0 -fno-omit-frame-pointer");
    sandbox.run(&format!("{PERF} -g -e cpu-clock:u -e page-faults/period=1/u -o data ./chain"));
    sandbox.folded("data").assert_mostly("main;a;b;spin");
    assert_contains(
        &sandbox.run("COLUMNS=200 syscap report data"),
        "this is cpu-clock:u; --event picks another of the file's: page-faults",
    );
    let counts = ["cpu-clock", "page-faults"]
        .map(|event| sandbox.folded(&format!("data --event {event} --metric samples")).total());
    assert_eq!(counts[0] + counts[1], count_perf_samples(&sandbox, "data", "-F time"));
    assert_contains(
        &sandbox.try_run("syscap report data --event cycles").stderr,
        "it has no event cycles; it has cpu-clock:u",
    );
}

#[test]
fn a_go_programs_pprof_has_the_total_that_pprof_finds() {
    let sandbox = Sandbox::new();
    let top = sandbox.run("go run $FIXTURES/profiled.go >cpu; go tool pprof -top -unit ms cpu");
    let theirs: f64 =
        top.split_once("Total samples = ").unwrap().1.split("ms").next().unwrap().parse().unwrap();
    let stacks = sandbox.folded("cpu");
    assert_eq!(stacks.total(), 1000.0 * theirs);
    stacks.assert_mostly("runtime.main;main.main;main.spin");
    assert_contains(&sandbox.run("syscap report cpu --view lines"), "profiled.go:1");
    assert_contains(
        &sandbox.try_run("head -c -30 cpu | syscap report -").stderr,
        "damaged or cut short",
    );
}

#[test]
fn folded_stacks_are_read_with_any_line_ending_or_byte_order_mark() {
    let sandbox = Sandbox::new();
    let plain = "main;né(a, b);leaf 30\nmain;other 10\nmain 2\n";
    std::fs::write(sandbox.path("plain"), plain).unwrap();
    let filters = [
        "cat",
        "sed 's/$/\\r/'",
        "tr '\\n' '\\r'",
        "iconv -t utf16",
        "(printf '\\xEF\\xBB\\xBF# note\\n\\n'; cat)",
        "gzip",
        "head -c -1",
    ];
    for filter in filters {
        let read = sandbox
            .run(&format!("export LC_ALL=C.UTF-8; {filter} <plain | syscap export - | sort"));
        assert_eq!(read, "main 2\nmain;né(a, b);leaf 30\nmain;other 10\n", "{filter}");
    }
    // Text without a byte-order mark is UTF-8, so a Latin-1 letter becomes a replacement character.
    assert_eq!(
        sandbox.run("iconv -f utf8 -t latin1 <plain | syscap export - | LC_ALL=C sort"),
        "main 2\nmain;n\u{fffd}(a, b);leaf 30\nmain;other 10\n"
    );
    assert_eq!(sandbox.folded("<(syscap merge plain plain -o /dev/stdout)").total(), 84.0);
    let outcome = |text: &str, options: &str| {
        sandbox.try_run(&format!("printf '{text}' | syscap export - {options}"))
    };
    assert_contains(&outcome("a;b 1\\na;c", "").stderr, "line 2 is cut short");
    for (text, options, error) in [
        ("a 1\\nb -1\\n", "", "line 2 does not end in a count"),
        ("hello\\n", "", "no format that syscap knows"),
        ("a 1 2\\nb 3 4\\n", "", "each line has two counts"),
        ("a 1\\n", "--from 1s", "no times to filter by"),
        ("a 1\\n", "--metric peak", "does not have that metric"),
    ] {
        let refused = outcome(text, options);
        assert_eq!(refused.status, 2);
        assert_contains(&refused.stderr, error);
    }
}

#[test]
fn folded_stacks_keep_their_shares_with_fractions_and_may_have_two_columns() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.run(r"printf 'a 0.4\nb 0.3\nc 0.2\n' | syscap export - | sort"),
        "a 400\nb 300\nc 200\n"
    );
    sandbox.run(r"printf 'main;a 10 40\nmain;b 5 0\n' >both");
    let total = sandbox.json("diff both")["total"].clone();
    assert_eq!([number(&total["before"]), number(&total["after"])], [15.0, 40.0]);
}

#[test]
fn an_empty_capture_in_a_folder_gets_a_warning() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.try_run(
        "mkdir all; touch all/a.syscap; syscap record -q -o all/b.syscap true; syscap report all",
    );
    assert_eq!(outcome.status, 0);
    assert_contains(&outcome.stderr, "a.syscap is empty");
}
