//! The user's own code, the filters that simplify stacks, and `cargo syscap`.

use crate::assertions::assert_contains;
use crate::folded::Folded;
use crate::sandbox::Sandbox;
use crate::synthetic::{CaptureBuilder, example};

#[test]
fn own_frames_follow_the_default_rules_and_the_users_patterns() {
    let sandbox = Sandbox::new();
    let (main, view) = ("main (/srv/app.py:3)", "view (/srv/app.py:9)");
    let (route, dumps) =
        ("route (/env/site-packages/web/app.py:5)", "dumps (/usr/lib/python3.11/json.py:7)");
    CaptureBuilder::recorded(&sandbox, "capture.syscap", "one")
        .program(10, "app")
        .samples((10, 10), &[main, route, view, dumps], 8)
        .samples((10, 10), &[route], 2);
    for (options, expected) in [
        ("", "app;main;view 8000\napp;[hidden] 2000"),
        ("--own file:/web/", "app;main;route;view 8000\napp;route 2000"),
        ("--not-own . --own dumps", "app;dumps 8000\napp;[hidden] 2000"),
    ] {
        assert_eq!(
            sandbox.folded(&format!("--frames own {options}")),
            Folded::parse(expected),
            "{options}"
        );
    }
    let report = sandbox.run("syscap report");
    let section = report.split_once("Your own code").unwrap().1;
    assert_contains(section.lines().nth(2).unwrap(), "app.py:9");
    assert!(!example().run("syscap report").contains("Your own code"));

    let diff = "syscap diff capture.syscap capture.syscap";
    assert_contains(&sandbox.run(diff), "--frames own gives it to your functions");
    assert!(!sandbox.run(&format!("{diff} --frames own")).contains("libraries"));
}

#[test]
fn a_report_marks_a_line_that_was_edited_right_after_the_recording() {
    let sandbox = Sandbox::new();
    let report = "syscap report --view lines --frames own";
    let record =
        "cp $FIXTURES/{chain.c,spin.h} .; cc -O2 -g chain.c -o chain; syscap record -q ./chain 100";
    assert!(!sandbox.run(&format!("{record}; {report}")).contains("(edited since)"));
    let edited = sandbox.run(&format!("{record}; touch chain.c spin.h; {report}"));
    assert_contains(&edited, "(edited since)");
}

#[test]
fn processes_are_chosen_by_name_and_runs_of_frames_collapse() {
    let sandbox = example();
    assert_eq!(sandbox.folded("--process 'to.*'"), Folded::parse("tool;main 20000"));
    assert_contains(&sandbox.run("syscap report --process too"), "no sample passes");
    let stacks = |options: &str| sandbox.folded(&format!("--thread 10 {options}"));
    let collapsed = Folded::parse("app;main;parse;copy 40000\napp;main;parse 10000");
    assert_eq!(stacks("--collapse-recursion"), collapsed);
    assert_eq!(stacks("--collapse-recursion=copy"), stacks(""));
    assert_eq!(stacks("--collapse 'parse|copy'"), Folded::parse("app;main;parse 50000"));
}

#[test]
fn a_heap_report_leads_with_the_users_function() {
    let sandbox = Sandbox::new();
    sandbox.build_as("containers", "containers.cpp", "").record("--heap=all ./containers");
    let report = sandbox.run("syscap report --metric allocated");
    let first_row = report.lines().skip_while(|line| !line.contains("Total")).nth(1).unwrap();
    assert_contains(first_row, "containers.cpp:7");
    assert_contains(first_row, "load_customers");
}

#[test]
fn cargo_syscap_shows_the_guilty_line_and_records_only_the_program() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"mkdir -p app/{src,tests}; cd app
        printf '[package]\nname = "app"\nedition = "2024"\n[dependencies]\nhumantime = "2"\n' >Cargo.toml
        printf '[profile.release]\nstrip = true\n' >>Cargo.toml
        cp $FIXTURES/reparse.rs src/main.rs; cp $FIXTURES/reparse.rs tests/check.rs"#,
    );
    let cargo = "unset CARGO_TARGET_DIR; cd app/src; cargo syscap --offline";
    let outcome = sandbox.try_run(&format!("{cargo} -o ../../capture.syscap -- 'an argument'"));
    assert_eq!((outcome.status, &*outcome.stdout), (0, "an argument\n"), "{}", outcome.stderr);
    let section = outcome.stderr.split_once("Your own code").expect(&outcome.stderr).1;
    assert_contains(section.lines().nth(2).unwrap(), "main.rs:9");
    assert_eq!(sandbox.json("report --view processes")["processes"].as_array().unwrap().len(), 1);

    sandbox.run(&format!("{cargo} --test check -F 500"));
    let stacks = sandbox.folded("app/src/capture.syscap --frames own");
    assert!(stacks.containing("check_all") > 0.8 * stacks.sampled(), "{stacks:#?}");
    assert_eq!(sandbox.try_run("test -e app/target/release").status, 1);
}
