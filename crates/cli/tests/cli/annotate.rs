//! The cost of each line and instruction of a function.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::assertions::{assert_contains, number};
use crate::sandbox::Sandbox;

fn instructions(annotation: &Value) -> &[Value] {
    annotation["listings"][0]["instructions"].as_array().unwrap()
}

fn lines(annotation: &Value) -> &[Value] {
    annotation["sources"][0]["lines"].as_array().unwrap()
}

fn hottest_line(annotation: &Value) -> &str {
    let hottest = lines(annotation).iter().max_by_key(|line| line["total"].as_u64());
    hottest.unwrap()["source"].as_str().unwrap()
}

/// Builds a copy of `numeric.c`, which the test may edit.
fn with_numeric() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("cp $FIXTURES/{numeric.c,spin.h} .; gcc -O2 -g numeric.c -o numeric");
    sandbox
}

#[test]
fn samples_by_instruction_equal_those_of_perf_annotate() {
    let sandbox = with_numeric();
    let listing = sandbox.run(
        "export HOME=$PWD; perf record -q -e cpu-clock:u -c 500000 ./numeric >/dev/null
         perf annotate --stdio -n --no-source -s weighted_sum",
    );
    let parse = |line: &str| {
        let mut cells = line.split(':').map(str::trim);
        let samples = cells.next()?.parse::<u64>().ok()?;
        Some((
            u64::from_str_radix(cells.next()?, 16).ok().filter(|_| cells.next().is_some())?,
            samples,
        ))
    };
    let expected: BTreeMap<_, _> = listing.lines().filter_map(parse).collect();
    assert!(expected.values().sum::<u64>() > 500, "{listing}");

    sandbox.run("syscap symbolize perf.data -o copy.syscap");
    let original = sandbox.json("annotate weighted_sum perf.data --metric samples");
    sandbox.run("rm numeric");
    let copy = sandbox.json("annotate weighted_sum copy.syscap --metric samples");
    assert_eq!(copy["listings"], original["listings"]);
    let cost = |it: &Value| (it["address"].as_u64().unwrap(), it["self"].as_u64().unwrap());
    assert_eq!(instructions(&copy).iter().map(cost).collect::<BTreeMap<_, _>>(), expected);
    let from_cache =
        sandbox.run("HOME=$PWD syscap annotate weighted_sum perf.data --metric samples --json");
    assert_eq!(from_cache.parse::<Value>().unwrap()["listings"], original["listings"]);
}

#[test]
fn a_function_without_samples_of_its_own_is_not_embedded_and_annotate_says_so() {
    let sandbox = with_numeric();
    sandbox.run("syscap record -q ./numeric 100; rm numeric");
    assert_contains(&sandbox.run("syscap annotate _start"), "does not embed them");
}

#[test]
fn a_capture_keeps_the_code_that_ran_and_says_when_the_text_may_differ() {
    let sandbox = with_numeric();
    sandbox.record("./numeric");
    let before = sandbox.json("annotate weighted");
    assert_eq!(before["sources"][0]["warning"], Value::Null);
    assert_eq!(lines(&before)[0]["source"], "FRAME double weighted_sum(int count) {");
    assert_eq!(lines(&before).last().unwrap()["source"], "}");
    assert_contains(hottest_line(&before), "the hot line");
    let sum = |rows: &[Value]| rows.iter().map(|row| number(&row["total"])).sum::<f64>();
    assert_eq!(sum(lines(&before)), number(&before["function"]["total"]));
    assert_eq!(sum(instructions(&before)), sum(lines(&before)));

    let has = |is_wanted: &dyn Fn(&Value) -> bool| instructions(&before).iter().any(is_wanted);
    assert!(has(&|it| it["target"] == "normalize"), "{before:#}");
    assert!(has(&|it| it["target"].as_str().is_some_and(|target| target.starts_with("line "))));
    assert!(has(
        &|it| it["frames"][1]["name"] == "scaled" && it["text"].as_str().unwrap().contains("div")
    ));
    let inlined = sandbox.json("annotate scaled");
    assert_contains(hottest_line(&inlined), "the division");
    assert!(instructions(&inlined).iter().all(|it| it["frames"][0]["name"] == "scaled"));

    sandbox.run("rm numeric");
    assert_eq!(sandbox.json("annotate weighted"), before);
    sandbox.run("sed -i '1a int unused;' numeric.c; gcc -O0 -g numeric.c -o numeric");
    let after = sandbox.json("annotate weighted");
    assert_eq!(after["listings"], before["listings"]);
    assert_contains(&sandbox.run("syscap annotate weighted"), "may differ from what ran");
    assert_contains(&sandbox.try_run("syscap annotate absent").stderr, "no function");
}

#[test]
fn the_code_of_a_program_that_is_deleted_during_the_recording_is_kept() {
    let sandbox = with_numeric();
    sandbox.record("sh -c './numeric; rm numeric; sleep 1'");
    assert!(instructions(&sandbox.json("annotate weighted_sum")).len() > 10);
}

#[test]
fn a_script_function_has_its_lines() {
    let sandbox = Sandbox::new();
    sandbox.record("python3 $FIXTURES/split.py 0.5");
    let annotation = sandbox.json("annotate heavy");
    assert_contains(hottest_line(&annotation), "# hot");
    let numbers: Vec<_> = lines(&annotation).iter().map(|line| number(&line["line"])).collect();
    assert_eq!(numbers, [8.0, 9.0, 10.0]);
    assert_eq!(annotation["notes"], serde_json::json!([]));
}

#[test]
fn each_shortened_name_in_a_report_leads_to_its_own_instance() {
    let sandbox = Sandbox::new();
    let name = |key| format!("library::sort<{key}, {}bool>(long)", "library::Option, ".repeat(9));
    let stacks = format!("main;{} 20\nmain;{} 10\n", name("int"), name("double"));
    std::fs::write(sandbox.path("sorts.folded"), stacks).unwrap();
    let report = sandbox.run("syscap report sorts.folded");
    for key in ["int", "double"] {
        let label = format!("library::sort<…>(…) [{key}]");
        assert_contains(&report, &label);
        assert_eq!(
            sandbox.json(&format!("annotate '{label}' sorts.folded"))["function"]["name"],
            name(key)
        );
    }
}
