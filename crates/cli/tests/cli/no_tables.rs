//! Code without unwind tables is unwound from its instructions, in every way of recording.
#![cfg(target_arch = "x86_64")]

use crate::assertions::assert_contains;
use crate::sandbox::Sandbox;

#[test]
fn every_sampler_and_metric_has_the_same_stack_through_assembly() {
    let recordings =
        [("--waits --heap", &["cpu", "wait", "allocated"][..]), ("--sampler signal", &["cpu"])];
    for sandbox in [Sandbox::new(), Sandbox::unprivileged()] {
        sandbox.build("no_tables");
        for shape in ["pushes", "realigns", "branches", "exits"] {
            for (options, metrics) in recordings {
                sandbox.record(&format!("{options} ./no_tables {shape}"));
                for metric in metrics {
                    let stacks = sandbox.folded(&format!("--metric {metric} --focus ^work$"));
                    let right = stacks.under(&format!(
                        "_start;__libc_start_main;__libc_start_call_main;main;outer;{shape};work"
                    ));
                    assert!(
                        right > 0.97 * stacks.total(),
                        "{shape} {options} {metric}: {stacks:#?}"
                    );
                }
            }
        }
        sandbox.record("./no_tables pushes");
        assert_contains(
            &sandbox.run("COLUMNS=300 syscap report"),
            "are inferred from its machine code",
        );
    }
}

#[test]
fn stacks_pass_through_musl() {
    let sandbox = Sandbox::unprivileged();
    for (flags, sampler) in
        [("-static", "perf"), ("", "perf"), ("-Wl,--eh-frame-hdr", "signal"), ("", "signal")]
    {
        sandbox.run(&format!("musl-gcc -O2 {flags} $FIXTURES/library_calls.c -o program"));
        let stacks = sandbox.profile(&format!("--sampler {sampler} ./program"));
        let right = stacks.under("run;fill") + stacks.under("run;sort");
        assert!(
            stacks.complete_share() > 0.99 && right > 0.95 * stacks.sampled(),
            "{flags} {sampler}: {stacks:#?}"
        );
        for (stack, _) in &stacks.0 {
            let has = |name: &str| stack.contains(&format!(";{name};"));
            assert!(
                has("[truncated]")
                    || (has("compare") <= has("sort") && has("snprintf") <= has("fill")),
                "{stack}"
            );
        }
    }
}

#[test]
fn tables_are_followed_from_one_stack_to_another() {
    let sandbox = Sandbox::unprivileged();
    let stacks = sandbox.build("other_stack").profile("--sampler signal --heap ./other_stack");
    let chain = "main;call_on;work;call_on;inner";
    assert!(stacks.complete_share() > 0.99 && stacks.under(chain) > 150e3, "{stacks:#?}");
    assert!(sandbox.folded("--metric leaked").under(chain) > 16e6);

    let stacks = sandbox.profile("./other_stack");
    assert!(
        stacks.under("main;call_on;work") + stacks.under("[truncated]") > 0.97 * stacks.sampled(),
        "{stacks:#?}"
    );
    assert_contains(&sandbox.run("COLUMNS=300 syscap report"), "switched stacks");
}
