//! Completions and manual pages, as bash and man read them.

use crate::assertions::assert_contains;
use crate::sandbox::Sandbox;

#[test]
fn bash_completes_commands_and_options() {
    let complete = |words: &str| {
        Sandbox::new().run(&format!(
            r#"source <(syscap completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _syscap syscap "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        ))
    };
    assert_eq!(complete("syscap rec"), "record\n");
    assert_eq!(complete("syscap record --wa"), "--wait-for-children --waits\n");
    assert_eq!(complete("syscap export --format pa"), "parquet\n");
}

#[test]
fn each_command_has_a_manual_page() {
    let sandbox = Sandbox::new();
    let page =
        |name| sandbox.run(&format!("syscap man man1; groff -man -Tascii -P-cbou man1/{name}.1"));
    assert_contains(&page("syscap"), "syscap-diff(1)");
    assert_contains(&page("syscap-record"), "Also record where threads wait");
}
