//! The recorder keeps no mount busy, and no deleted file's disk space in use.

use crate::sandbox::Sandbox;

const MODES: [&str; 3] = ["", "--sampler signal", "--heap"];
const CHAIN: &str = "main;a;b;spin";

/// This shell code defines `retry COMMAND`, which repeats a command until it succeeds.
const RETRY: &str =
    r#"retry() { for _ in $(seq 300); do "$@" && return; sleep 0.1; done; return 1; }"#;

/// Asserts that `stack` has at least 50 ms. The script's other programs take time too, so the
/// share of the total is not checked.
#[track_caller]
fn assert_symbolized(sandbox: &Sandbox, stack: &str) {
    let stacks = sandbox.folded("--metric cpu");
    assert!(stacks.under(stack) > 50_000.0, "too little under {stack} in {stacks:#?}");
}

/// Records `script` in a private mount namespace, in which `disk` is a small file system.
#[track_caller]
fn record_with_disk(sandbox: &Sandbox, mode: &str, script: &str) {
    std::fs::write(sandbox.path("script"), format!("{RETRY}\n{script}")).unwrap();
    sandbox.run(&format!(
        "mkdir -p disk
         unshare -m sh -ec 'mount -t tmpfs -o size=64m none disk; syscap record -q {mode} sh -e script'"
    ));
}

#[test]
#[ignore = "needs root"]
fn a_mount_can_be_unmounted_as_soon_as_its_program_has_ended() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build_as("static", "chain.c", "-static").run(
        "for name in chain static; do
             objcopy --only-keep-debug $name $name.debug; strip $name
             objcopy --add-gnu-debuglink=$name.debug $name
         done",
    );
    for mode in MODES {
        record_with_disk(&sandbox, mode, "cp chain* disk; disk/chain; umount disk");
        assert_symbolized(&sandbox, CHAIN);
    }
    for script in [
        "cp static* disk; chroot disk /static; umount disk",
        "unshare -m sh -ec 'mount -t tmpfs none disk; cp chain* disk; disk/chain; umount disk'",
    ] {
        record_with_disk(&sandbox, "", script);
        assert_symbolized(&sandbox, CHAIN);
    }
}

#[test]
#[ignore = "needs root"]
fn a_binary_too_large_to_copy_is_closed_after_its_program_has_ended() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run("truncate -s 40M chain");
    for mode in MODES {
        record_with_disk(&sandbox, mode, "cp chain disk; disk/chain; retry umount disk");
        assert_symbolized(&sandbox, CHAIN);
    }
}

#[test]
#[ignore = "needs root"]
fn deleted_programs_do_not_fill_a_small_disk() {
    let sandbox = Sandbox::new();
    for number in 1..=3 {
        let flags = format!("-Wl,--build-id=0x0123456789abcde{number}");
        sandbox.build_as(&format!("app{number}"), "chain.c", &flags);
    }
    // The disk has room for only one of the programs.
    sandbox.run("truncate -s 3M app?");
    let script = "mount -o remount,size=4m disk
                  for app in app?; do cp --sparse=never $app disk/app; disk/app; rm disk/app; done";
    for mode in MODES {
        record_with_disk(&sandbox, mode, script);
        assert_symbolized(&sandbox, CHAIN);
    }
}

#[test]
fn a_binary_stays_open_for_its_next_run_until_it_or_its_debug_file_is_deleted() {
    let sandbox = Sandbox::new();
    let script = format!(
        r#"{RETRY}
           is_open() {{ {{ ls -l /proc/$PPID/fd; cat /proc/$PPID/maps; }} | grep -q "$PWD/$1"; }}
           is_closed() {{ ! is_open app; }}
           ./app; retry is_open app.debug; sleep 0.3; is_open "app$"; rm $1; retry is_closed"#
    );
    std::fs::write(sandbox.path("script"), script).unwrap();
    for mode in MODES {
        for deleted in ["app", "app.debug"] {
            sandbox.build_as("app", "chain.c", "").run(&format!(
                "objcopy --only-keep-debug app app.debug; strip app
                 objcopy --add-gnu-debuglink=app.debug app
                 syscap record -q {mode} sh -e script {deleted}"
            ));
            assert_symbolized(&sandbox, CHAIN);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_that_reuses_a_closed_files_inode_gets_its_own_symbols() {
    let sandbox = Sandbox::new();
    for name in ["chain", "split"] {
        sandbox.build_as(name, &format!("{name}.c"), "-Wl,--build-id=none");
    }
    for mode in MODES {
        record_with_disk(
            &sandbox,
            mode,
            "for app in chain split; do cp $app disk/app; disk/app 200; done",
        );
        assert_symbolized(&sandbox, CHAIN);
        assert_symbolized(&sandbox, "main;heavy");
    }
}
