//! When syscap writes or serves output, it destroys no file, leaves no temporary file behind, and
//! leaks no secret.

use std::fs;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::assertions::assert_contains;
use crate::process::{Job, eventually};
use crate::sandbox::Sandbox;
use crate::synthetic::{CaptureBuilder, example};
use crate::viewer_data;

/// Commands that end in `-o`, with a name for their output.
const WRITERS: [(&str, &str); 14] = [
    ("export -o", "a.folded"),
    ("export -o", "a.svg"),
    ("export -o", "a.html"),
    ("export -o", "a.html.gz"),
    ("export -o", "a.pb.gz"),
    ("export -o", "a.firefox.json"),
    ("export -o", "a.trace.json"),
    ("export -o", "a.speedscope.json"),
    ("export -o", "a.parquet"),
    ("export -o", "a.syscap"),
    ("diff capture.syscap capture.syscap -o", "b.html"),
    ("diff capture.syscap capture.syscap -o", "b.svg"),
    ("merge capture.syscap -o", "b.syscap"),
    ("symbolize -o", "c.syscap"),
];

#[test]
fn a_write_that_fails_leaves_every_old_file_as_it_was() {
    let sandbox = example();
    let mut commands: Vec<_> =
        WRITERS.map(|(command, name)| format!("{command} out/{name}")).into();
    commands.extend(["man out".into(), "export --format parquet -o out/table".into()]);
    sandbox.run("mkdir out");
    for command in &commands {
        sandbox.run(&format!("syscap {command}"));
    }
    sandbox.run("for file in $(find out -type f); do echo precious >$file; done; cp -r out before");
    for command in &commands {
        let outcome = sandbox.try_run(&format!("prlimit --fsize=20 syscap {command}"));
        assert_eq!(outcome.status, 2, "{command}: {outcome:?}");
        assert_contains(&outcome.stderr, "File too large");
        sandbox.run("diff -r before out >&2");
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_old_exports_as_they_were() {
    let sandbox = example();
    let script = "mount -t tmpfs -o size=16k none small; cd small
        echo precious | tee plain.html linked.html >mounted.html; ln linked.html link
        touch ../mounted.html; mount --bind mounted.html ../mounted.html
        for name in plain.html linked.html ../mounted.html new.html; do
            syscap export ../capture.syscap -o $name 2>&1 | grep -c 'No space left'
        done
        cat *.html; ls -A; syscap export ../capture.syscap --format folded -o ../mounted.html
        syscap export ../capture.syscap | cmp - mounted.html";
    fs::write(sandbox.path("script"), script).unwrap();
    assert_eq!(
        sandbox.run("mkdir small; unshare -m bash -e script"),
        "1\n1\n1\n1\nprecious\nprecious\nprecious\nlink\nlinked.html\nmounted.html\nplain.html\n"
    );
}

#[test]
fn exports_go_through_links_pipes_and_descriptors() {
    let sandbox = example();
    sandbox.run(
        "syscap export >expected; save() { syscap export --format folded -o $1; }
         save /dev/stdout | cmp - expected
         save /dev/fd/5 5>descriptor; cmp descriptor expected
         ln -s /dev/stdout to-stdout; save to-stdout | cmp - expected
         mkfifo fifo; save fifo & cmp fifo expected; wait $!; test -p fifo
         mkdir in; ln -s target in/link; save in/link; cmp in/target expected
         echo old >in/target; save in/link; cmp in/target expected; test -L in/link
         seq 9999 >first; ln first second; save first; cmp second expected
         save /dev/null; test -c /dev/null",
    );
}

#[test]
fn exports_keep_permissions_and_obey_them() {
    let sandbox = Sandbox::unprivileged();
    let modes = sandbox.run(
        "echo 'a;b 1' >input; umask 027; save() { syscap export input -o $1; }
         save new.folded; echo old >old.folded; chmod 604 old.folded; save old.folded
         echo old >locked.folded; chmod 444 locked.folded; save locked.folded || cat locked.folded
         mkdir fixed; seq 99 >fixed/a.folded; chmod 555 fixed; save fixed/a.folded; chmod 755 fixed
         cmp new.folded old.folded; cmp new.folded fixed/a.folded; stat -c %a new.folded old.folded",
    );
    assert_eq!(modes, "old\n640\n604\n");
}

#[test]
fn a_flight_recorder_that_fails_says_that_it_saved_nothing() {
    let sandbox = Sandbox::new();
    let outcome = sandbox
        .build("split")
        .try_run("ulimit -f 32; syscap record -q --last 60s -o last.syscap ./split 1500");
    assert_eq!(outcome.status, 125);
    assert_contains(&outcome.stderr, "nothing was saved as last.syscap");
    assert_eq!(sandbox.run("ls -A"), "split\n");
}

#[test]
fn a_second_recorder_on_one_output_is_refused_before_its_command_runs() {
    for (first, second) in [
        ("-f -o out", "-f -o out"),
        ("-o out", "-o link"),
        ("--last 9s -o out", "-o ./out"),
        ("--rotate 9s -o out", "--rotate 9s --keep 1MB -o link"),
        ("-o /dev/fd/5 5>out", "-f -o out"),
    ] {
        let sandbox = Sandbox::new();
        let mut job = sandbox
            .start(&format!("ln -s out link; exec syscap record -q {first} sh -c 'echo; cat'"));
        let outcome = sandbox.try_run(&format!("syscap record {second} echo ran"));
        assert_eq!((outcome.status, &*outcome.stdout), (125, ""), "{first}: {outcome:?}");
        assert_contains(&outcome.stderr, "is writing");
        sandbox.run("syscap record -q -o other true");
        assert_eq!(job.close_input().wait(), 0);
        assert_contains(&sandbox.run("syscap info out"), "echo; cat");
    }
}

#[test]
fn only_one_of_several_recorders_that_start_together_runs() {
    let sandbox = Sandbox::new();
    // The winner's command lasts until all the others have been refused.
    let ran = sandbox.run(
        "touch refused; for i in 1 2 3 4 5 6; do
             syscap record -qf sh -c \\
                 'echo ran; until [ $(wc -l <refused) = 5 ]; do sleep 0.1; done' || echo >>refused &
         done; wait",
    );
    assert_eq!(ran, "ran\n");
}

#[test]
fn a_killed_recorder_leaves_no_hidden_file_and_its_command_holds_no_lock() {
    for (mode, left) in [("--last 9s", ""), ("", "capture.syscap\n")] {
        let sandbox = Sandbox::new();
        let mut job = sandbox.start(&format!("exec syscap record -q {mode} sh -c 'echo; cat'"));
        eventually(|| (sandbox.run("ls") == left).then_some(()));
        job.signal(Signal::KILL);
        job.wait();
        assert_eq!(sandbox.run("ls -A"), left);
        sandbox.run("syscap record -q true");
    }
}

/// Returns a file's decompressed contents. For a viewer page, its decoded data follows.
fn readable_text(sandbox: &Sandbox, name: &str) -> String {
    let bytes = fs::read(sandbox.path(name)).unwrap();
    let bytes = if name.ends_with(".gz") { viewer_data::gunzip(&bytes) } else { bytes };
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    if let Some(data) = viewer_data::extract(&text) {
        text += &String::from_utf8_lossy(&data);
    }
    text
}

#[test]
fn the_no_arguments_flag_removes_arguments_from_every_output() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run("syscap record -q sh -c './chain 200 --password=hunter2; true'");
    let reports = [("report >", "text"), ("report --view processes --json >", "json")];
    let mut shown_by_default = 0;
    for (command, name) in WRITERS[..12].iter().chain(&reports) {
        sandbox.run(&format!("syscap {command} {name}"));
        shown_by_default += usize::from(readable_text(&sandbox, name).contains("hunter2"));
        sandbox.run(&format!("syscap {command} {name} --no-arguments"));
        assert!(!readable_text(&sandbox, name).contains("hunter2"), "{name}");
    }
    assert!(shown_by_default >= 10, "{shown_by_default}");
    for arguments in ["--no-arguments", "a.syscap"] {
        let report = sandbox.json(&format!("report --view processes {arguments}"));
        let commands = [0, 1].map(|index| &report["processes"][index]["command"]);
        assert_eq!(commands, ["sh", "./chain"]);
    }
    assert_eq!(sandbox.run("syscap export a.syscap"), sandbox.run("syscap export"));
    let files = sandbox.run(
        "for flag in '' --no-arguments; do syscap export --format parquet -o table $flag
         find table -type f; done | sort | uniq -u",
    );
    assert_eq!(files, "");
}

#[test]
fn the_no_arguments_flag_covers_process_titles_and_sysprofs_metadata() {
    let sandbox = Sandbox::new();
    let mut capture = CaptureBuilder::recorded(&sandbox, "capture.syscap", "one");
    capture.program(10, "app --key=hunter2").samples((10, 10), &["main"], 5);
    capture.writer.metadata(capture.stamp(-1), "local-profiler", "spawn-argv=app;hunter2").unwrap();
    drop(capture);
    for name in ["a.syscap", "a.parquet", "a.folded", "a.pb.gz", "a.trace.json", "a.html"] {
        sandbox.run(&format!("syscap export --no-arguments -o {name}"));
        assert!(!readable_text(&sandbox, name).contains("hunter2"), "{name}");
    }
    assert_eq!(readable_text(&sandbox, "a.folded"), "app;main 5000\n");
}

/// Starts `view`, and returns the address that it prints and the one that it gives the browser.
fn start_viewer(sandbox: &Sandbox) -> (Job, String, String) {
    let mut job = sandbox.start(
        r#"printf '#!/bin/sh\necho "$1" >partial; mv partial given\n' >browser; chmod +x browser
           echo; BROWSER=./browser exec syscap view"#,
    );
    let printed = job.read_line().trim().to_owned();
    let given = eventually(|| fs::read_to_string(sandbox.path("given")).ok());
    (job, printed, given.trim().into())
}

/// Requests `url` from a shell that `launcher` starts, and returns the answer's status line.
fn status_line(sandbox: &Sandbox, launcher: &str, url: &str, host: &str) -> String {
    let (port, path) = url.strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
    let answer = sandbox.run(&format!(
        r#"{launcher} bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}
           printf "GET /{path} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n" >&3; cat <&3'"#
    ));
    answer.lines().next().unwrap().into()
}

#[test]
fn the_browser_does_not_get_the_secret_address() {
    let sandbox = example();
    let (_job, printed, given) = start_viewer(&sandbox);
    assert_ne!(printed, given);
    assert_contains(&status_line(&sandbox, "", &given, "127.0.0.1"), "200");
    assert_contains(&status_line(&sandbox, "", &given, "other.invalid"), "403");
}

#[test]
#[ignore = "needs root"]
fn another_user_cannot_open_the_address_that_the_browser_got() {
    let sandbox = example();
    let (_job, printed, given) = start_viewer(&sandbox);
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    assert_contains(&status_line(&sandbox, as_nobody, &given, "127.0.0.1"), "403");
    // The printed address works for every user, since a tunnel to it may run as any of them.
    assert_contains(&status_line(&sandbox, as_nobody, &printed, "localhost"), "200");
}

/// Writes folded stacks of 1,000 frames each, no two of which share a frame.
fn write_distinct_stacks(sandbox: &Sandbox, count: usize) {
    let mut file = BufWriter::new(fs::File::create(sandbox.path("stacks")).unwrap());
    let callees = ";f".repeat(999);
    for root in 0..count {
        writeln!(file, "r{root}{callees} 1").unwrap();
    }
    file.flush().unwrap();
}

#[test]
fn too_many_distinct_frames_are_refused_before_they_are_stored() {
    let sandbox = Sandbox::new();
    write_distinct_stacks(&sandbox, 21_000);
    let outcome = sandbox.try_run("ulimit -v 400000; syscap report stacks");
    assert_eq!(outcome.status, 2, "{outcome:?}");
    assert_contains(&outcome.stderr, "more than 20000000 distinct frames");
}

#[test]
fn running_out_of_memory_is_an_error_in_every_reading_command() {
    let sandbox = Sandbox::new();
    write_distinct_stacks(&sandbox, 5_000);
    for command in [
        "report",
        "view",
        "info",
        "dump",
        "diff stacks",
        "export -o a.svg",
        "merge -o a",
        "symbolize -o a",
    ] {
        let outcome = sandbox.try_run(&format!("ulimit -v 100000; syscap {command} stacks"));
        assert_eq!(outcome.status, 2, "{command}: {outcome:?}");
        assert_contains(&outcome.stderr, "not enough memory for this input; raise `ulimit -v`");
    }
    assert_eq!(sandbox.run("ls -A"), "stacks\n");
}

const SHOW_PRELOAD: &str = "syscap record -qf --sampler signal printenv LD_PRELOAD";

#[test]
fn the_preloaded_library_avoids_folders_that_others_can_change() {
    let sandbox = Sandbox::unprivileged();
    sandbox
        .run("mkdir -m 755 home run; mkdir -m 1777 tmp; mkdir -m 777 open; mkdir -m 755 open/home");
    // Everyone can write to the sandbox, so it is safe only with the sticky bit.
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o1777)).unwrap();
    let library = |variables: &str| {
        let unset = "unset HOME XDG_CACHE_HOME XDG_RUNTIME_DIR; export TMPDIR=$PWD/tmp";
        sandbox.run(&format!("{unset}; {variables} {SHOW_PRELOAD}")).trim().to_owned()
    };
    assert_contains(
        &library("HOME=$PWD/home XDG_RUNTIME_DIR=$PWD/run"),
        "/home/.cache/syscap/agent-",
    );
    assert_contains(&library("HOME=$PWD/home XDG_CACHE_HOME=$PWD/cache"), "/cache/syscap/agent-");
    assert_contains(&library("HOME=$PWD/open/home XDG_RUNTIME_DIR=$PWD/run"), "/run/syscap/agent-");
    assert_eq!(sandbox.run("ls -A open/home"), "");

    let shared = library("");
    assert!(shared.starts_with(&*sandbox.path("tmp/syscap-").to_string_lossy()), "{shared}");
    sandbox.run(&format!("touch -d 2001-01-01 {shared}"));
    assert_eq!(library(""), shared);
    let found = sandbox.run(&format!("find {shared} -newermt 2002-01-01 -printf %m"));
    assert_eq!(found, "1444");
}

#[test]
#[ignore = "needs root"]
fn root_records_in_a_chroot_that_has_only_libraries() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(&format!(
        r"mkdir -m 755 root root/bin; cp $(which syscap printenv) root/bin
          cp --parents $(ldd root/bin/* | grep -o '/[^ ]*\.so[^ ]*' | sort -u) root
          umask 077; for i in 1 2; do env -i PATH=/bin $(which chroot) root {SHOW_PRELOAD}; done
          stat -c %a root/var root/var/cache root/var/cache/syscap root/var/cache/syscap/*
          find root -name '.syscap-*'; syscap info root/capture.syscap >&2"
    ));
    assert!(output.starts_with("/var/cache/syscap/agent-"), "{output}");
    assert!(output.ends_with(".so\n755\n755\n755\n1444\n"), "{output}");
}
