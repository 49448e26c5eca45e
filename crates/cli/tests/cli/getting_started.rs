//! Runs the commands of `docs/getting-started.md`, and checks what the guide says about their output.

use crate::assertions::assert_contains;
use crate::sandbox::Sandbox;

#[test]
fn the_guide_finds_the_slow_line_and_confirms_its_fix() {
    let sandbox = Sandbox::new();
    let guide = sandbox.run(
        "root=$FIXTURES/../../../..; cp -r $root/examples .; cat $root/docs/getting-started.md",
    );
    let mut outputs = Vec::new();
    for block in guide.split("```sh\n").skip(1) {
        let (script, _) = block.split_once("```").unwrap();
        if script.trim() == "syscap view" {
            // The viewer runs until it is stopped. Starting a job waits for the address that it prints.
            drop(sandbox.start(&format!("BROWSER=true exec {script}")));
        } else {
            outputs.push(sandbox.run(script));
        }
    }
    let [_build, record, report, callers, lines, _export, diff] = &outputs[..] else {
        panic!("the guide has other commands than this test expects: {outputs:#?}");
    };
    assert_contains(record, "The letter q occurs");
    let first_row = report.lines().skip_while(|line| !line.contains("Function")).nth(1).unwrap();
    assert_contains(first_row, "strlen");
    assert_contains(callers, "to_lowercase");
    assert_contains(report, "letters.c:16");
    assert_contains(lines, "16      for (size_t i = 0; i < strlen(text); i++)");
    assert_contains(&sandbox.run("cat flame.svg"), "to_lowercase");

    // The verdict depends on the machine's noise, but the disappearance of `strlen` does not.
    assert_contains(diff.lines().find(|line| line.contains("strlen")).unwrap(), "-");
    assert!(!sandbox.run("syscap export after.syscap").contains("to_lowercase;__strlen"));
}
