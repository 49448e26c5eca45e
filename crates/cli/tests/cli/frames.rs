//! How reports and exports show stacks that have script frames.

use serde_json::json;

use crate::assertions::{assert_contains, columns, row};
use crate::sandbox::Sandbox;
use crate::script_capture::{EVAL, START, ScriptCapture, write_web_app};
use crate::viewer_data;

const HINT: &str = "--frames all shows them";

fn web_app() -> Sandbox {
    let sandbox = Sandbox::new();
    write_web_app(&sandbox, "capture.syscap", "/a", 60);
    sandbox
}

/// The frames that an export with `options` shows of one stack.
fn shown(stack: &str, options: &str) -> String {
    let sandbox = Sandbox::new();
    ScriptCapture::new(&sandbox, "capture.syscap").samples(stack, 1);
    let line = sandbox.run(&format!("syscap export {options}"));
    line.strip_prefix("app;").unwrap().strip_suffix(" 1000\n").unwrap().into()
}

#[test]
fn the_default_hides_the_interpreter_and_the_c_library_that_it_calls() {
    let script = format!("{START};{EVAL};hot (/a.py:3)");
    for (stack, expected) in [
        (format!("{script};@python3.11;malloc@libc.so.6;brk@libc.so.6"), "hot"),
        (format!("{script};pow@libm.so.6"), "hot"),
        (format!("{script};@python3.11;[mmap]"), "hot"),
        (format!("{script};sort@ext.so;qsort@libc.so.6;[mmap]"), "hot;sort;qsort;[mmap]"),
        (format!("{script};sort@ext.so;PyList_New@python3.11;calloc@libc.so.6"), "hot;sort"),
        (format!("{script};sort@ext.so;{EVAL};key (/a.py:7)"), "hot;sort;key"),
        (format!("{script};@python3.11;hash@libcrypto.so.3"), "hot;hash"),
        (format!("clone@libc.so.6;start_thread@libc.so.6;{EVAL};work (/a.py:1)"), "work"),
        (format!("[truncated];{EVAL};deep (/a.py:1)"), "[truncated];deep"),
        (format!("{START};{EVAL};[script not read];@python3.11"), "[script not read]"),
        (
            "_start@game;__libc_start_main@libc.so.6;@libc.so.6;main@game;lua_call@liblua5.4.so.0;\
             tick (/a.lua:2);draw@game;write@libc.so.6"
                .into(),
            "_start;main;tick;draw;write",
        ),
    ] {
        assert_eq!(shown(&stack, ""), expected, "{stack}");
    }
}

#[test]
fn the_default_leaves_other_stacks_as_they_are() {
    for stack in [
        "_start@python3.11;__libc_start_main@libc.so.6;Py_Initialize@python3.11",
        "_start@node;__libc_start_main@libc.so.6;Run@node;hot (/a.js:3);pow@libm.so.6",
    ] {
        assert_eq!(shown(stack, ""), shown(stack, "--frames all"));
    }
}

#[test]
fn frames_chooses_the_kinds_of_frames() {
    let stack = format!("[truncated];{EVAL};hot (/a.py:3);sort@ext.so");
    for (frames, expected) in [
        ("default", "[truncated];hot;sort"),
        ("all", "[truncated];_PyEval_EvalFrameDefault;hot;sort"),
        ("script", "[truncated];hot"),
        ("native", "[truncated];_PyEval_EvalFrameDefault;sort"),
    ] {
        assert_eq!(shown(&stack, &format!("--frames {frames}")), expected);
    }
    assert_eq!(shown("main@app", "--frames script"), "[hidden]");
    assert_eq!(shown("run@ruby3.1;[script not read]", "--frames native"), "run");
}

#[test]
fn each_metric_leads_with_the_scripts_function_and_line() {
    let sandbox = web_app();
    let keys = ["name", "library", "line", "self"];
    let cpu = columns(&sandbox.json("report -n 3")["functions"], &keys);
    let expected = json!([
        ["handle", "shop/app.py", 12, 70_000],
        ["dgemm", "libblas.so.3", null, 20_000],
        ["handle", "flask/app.py", 880, 8_000],
    ]);
    assert_eq!(cpu, expected);

    let leaks = columns(&sandbox.json("report -n 1 --metric leaked")["functions"], &keys);
    assert_eq!(leaks, json!([["remember", "shop/app.py", 40, 4_000]]));

    let waits = &sandbox.json("report --metric wait")["waits"][0]["places"];
    let expected = json!([["nap", 30, "handle", 300_000], ["join", 35, "handle", 100_000]]);
    assert_eq!(columns(waits, &["function", "line", "caller", "time"]), expected);
}

#[test]
fn the_header_counts_only_the_frames_that_are_shown() {
    let sandbox = web_app();
    let default = sandbox.run("syscap report");
    assert_contains(&default, HINT);
    assert!(!default.contains("names are missing"), "{default}");
    // The two samples of the start-up have one of these each.
    assert_eq!(sandbox.json("report")["trust"]["unnamed_frame_share"], 2.0 / 238.0);

    let all = sandbox.run("syscap report --frames all");
    assert_contains(&all, "names are missing in python3.11");
    assert!(!all.contains(HINT), "{all}");
}

#[test]
fn filters_match_files_and_libraries_only_with_a_prefix() {
    let sandbox = web_app();
    let total = |filter: &str| sandbox.json(&format!("report {filter}"))["total"].clone();
    assert_eq!(total("--focus file:shop/"), 90_000);
    assert_eq!(total("--focus shop"), 0);
    assert_eq!(total("--ignore lib:blas"), 80_000);
    assert_eq!(total("--focus lib:blas --frames script"), 20_000);
    assert_eq!(total("--focus Vectorcall"), 0);
    assert_eq!(total("--focus Vectorcall --frames all"), 20_000);
    assert_eq!(sandbox.folded("--hide file:/venv/").under("app;multiply;matmul"), 20_000.0);
    let callers = sandbox.json("report --view callers --focus lib:_umath");
    assert_eq!(callers["callers"][0]["name"], "matmul");

    assert_eq!(shown("main@app;file::open@app", "--hide file::open"), "main");
    assert_eq!(sandbox.try_run("syscap report --hide 'lib:('").status, 2);
}

#[test]
fn diff_matches_functions_across_checkouts() {
    let sandbox = web_app();
    write_web_app(&sandbox, "after", "/home/b", 100);
    let diff = sandbox.json("diff capture.syscap after");
    for (name, before, after) in [
        ("handle (shop/app.py)", 70_000.0, 110_000.0),
        ("handle (flask/app.py)", 8_000.0, 8_000.0),
        ("multiply", 0.0, 0.0),
    ] {
        let change = &row(&diff["functions"], name)["self"];
        assert_eq!([&change["before"], &change["after"]], [before, after], "{name}");
    }
}

#[test]
fn diff_follows_a_renamed_script_but_does_not_guess() {
    let sandbox = Sandbox::new();
    ScriptCapture::new(&sandbox, "before")
        .samples("hot (/old.py:1)", 1)
        .samples("run (/a.py:1);other (/b.py:1)", 2);
    ScriptCapture::new(&sandbox, "after")
        .samples("hot (/new.py:1)", 3)
        .samples("run (/b.py:1);other (/a.py:1)", 4);
    let diff = sandbox.json("diff before after");
    for (name, before, after) in
        [("hot", 1_000.0, 3_000.0), ("run (a.py)", 2_000.0, 0.0), ("run (b.py)", 0.0, 4_000.0)]
    {
        let change = &row(&diff["functions"], name)["total"];
        assert_eq!([&change["before"], &change["after"]], [before, after], "{name}");
    }
}

#[test]
fn the_viewer_has_every_frame_that_is_not_hidden() {
    let sandbox = web_app();
    let functions = |options: &str| {
        let page = sandbox.run(&format!("syscap export --format html {options}"));
        columns(&viewer_data::parse(&page)["functions"], &["name", "library"]).to_string()
    };
    let default = functions("");
    assert_contains(&default, r#"["handle","flask/app.py"]"#);
    assert_contains(&default, r#"["handle","shop/app.py"]"#);
    assert_contains(&default, "_PyEval");
    let hidden = functions("--hide _PyEval");
    assert!(!hidden.contains("_PyEval"), "{hidden}");
}

#[test]
fn the_copy_for_sysprof_keeps_script_frames_and_takes_no_choice_of_frames() {
    let sandbox = web_app();
    sandbox.run("syscap export -o copy.syscap");
    assert_contains(&sandbox.run("syscap dump copy.syscap"), "handle (/a/shop/app.py:12)");
    assert_eq!(sandbox.folded("--lines copy.syscap"), sandbox.folded("--lines"));
    assert_eq!(sandbox.try_run("syscap export --frames script -o other.syscap").status, 2);
}
