//! Frames get the symbols of the code that ran, even if its files have since moved or changed.

use rustix::process::Signal;
use syscap_format::{Body, Reader, Writer};

use crate::assertions::{assert_contains, assert_near, row};
use crate::sandbox::Sandbox;

const CHAIN: &str = "main;a;b;spin;step";

#[test]
fn attaching_works_after_the_binary_was_deleted() {
    let sandbox = Sandbox::unprivileged();
    let job = sandbox.build("obedient").start("exec ./obedient");
    sandbox.run(&format!("rm obedient; syscap record -q -d 0.5 -p {}", job.pid()));
    drop(job);
    sandbox.folded("").assert_mostly("main;spin");
}

#[test]
#[ignore = "needs root"]
fn a_process_in_another_mount_namespace_is_symbolized_from_its_own_files() {
    let sandbox = Sandbox::new();
    // Outside the namespace, the same path holds another program.
    sandbox.build("obedient").build("chain").build("split").run("mkdir in; cp split in/app");
    let inside = |program| {
        format!("unshare -m sh -c 'mount -t tmpfs none in; cp {program} in/app; exec in/app'")
    };
    sandbox.profile(&inside("chain")).assert_mostly(CHAIN);

    let job = sandbox.start(&format!("exec {}", inside("obedient")));
    sandbox.run(&format!("syscap record -q -d 0.5 -p {}", job.pid()));
    drop(job);
    sandbox.folded("").assert_mostly("main;spin");
}

#[test]
fn symbols_survive_a_rebuild_and_a_deletion() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.build_as("app", "chain.c", "").profile("./app");
    recorded.assert_mostly(CHAIN);
    assert_eq!(sandbox.build_as("app", "split.c", "").folded(""), recorded);
    sandbox.run("rm app");
    assert_eq!(sandbox.folded(""), recorded);
}

/// Copies `capture.syscap` to `bare.syscap` with only the capture frames that `keep` accepts.
fn strip_capture(sandbox: &Sandbox, keep: impl Fn(&Body<'_>) -> bool) {
    let mut reader = Reader::open(sandbox.path("capture.syscap")).unwrap();
    let mut writer = Writer::create(sandbox.path("bare.syscap")).unwrap();
    writer.append_with(&mut reader, |frame| keep(&frame.body)).unwrap();
}

#[test]
fn a_capture_without_symbols_takes_them_only_from_the_same_build() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.build_as("app", "chain.c", "").profile("./app");
    strip_capture(&sandbox, |body| !matches!(body, Body::FileChunk { .. }));
    assert_eq!(sandbox.folded("bare.syscap"), recorded);
    let after_rebuild = sandbox.build_as("app", "split.c", "").folded("bare.syscap");
    assert_eq!(after_rebuild.under("main") + after_rebuild.under("heavy"), 0.0);
    assert!(after_rebuild.containing(";app+0x") > 0.9 * after_rebuild.total());
}

#[test]
#[ignore = "needs root"]
fn another_machines_kernel_frames_are_never_symbolized_from_this_kernel() {
    let sandbox = Sandbox::new();
    sandbox
        .profile("dd if=/dev/urandom of=/dev/null bs=1M count=30 status=none")
        .assert_mostly("vfs_read");
    strip_capture(&sandbox, |body| !matches!(body, Body::FileChunk { .. } | Body::Metadata { .. }));
    let stacks = sandbox.folded("bare.syscap");
    assert_eq!(stacks.under("vfs_read"), 0.0);
    assert!(stacks.containing(";[kernel]+0x") > 0.9 * stacks.total());

    // The copy of `/proc/kallsyms` in the capture does symbolize them.
    strip_capture(&sandbox, |body| match body {
        Body::FileChunk { path, .. } => *path == "/proc/kallsyms",
        body => !matches!(body, Body::Metadata { .. }),
    });
    sandbox.folded("bare.syscap").assert_mostly("vfs_read");
}

#[test]
fn plug_ins_at_one_address_each_get_their_own_time() {
    let sandbox = Sandbox::new();
    sandbox.build("host");
    // The second library is a new file, or is copied over the first, with or without a build id.
    let cases = [
        ("", "./b.so"),
        ("", "! 'cp b.so a.so' ./a.so"),
        ("-Wl,--build-id=none", "! 'cp b.so a.so' ./a.so"),
    ];
    for (flags, second) in cases {
        for name in ["a", "b"] {
            sandbox.build_as(
                &format!("{name}.so"),
                "library.c",
                &format!("-shared -fPIC -DNAME={name} {flags}"),
            );
        }
        // The pause lets the recorder open the first library before it is overwritten.
        let addresses =
            sandbox.run(&format!("syscap record -q ./host ./a.so 300 ! 'sleep 1' {second} 100"));
        let addresses: Vec<_> = addresses.lines().collect();
        assert_eq!(addresses[0], addresses[1]);
        let stacks = sandbox.folded("");
        assert_near(stacks.under("main;entry;a_middle;a_spin"), 300_000.0, 0.1);
        assert_near(stacks.under("main;entry;b_middle;b_spin"), 100_000.0, 0.1);
    }
}

#[track_caller]
fn assert_symbols_and_lines(sandbox: &Sandbox) {
    sandbox.folded("").assert_mostly(CHAIN);
    let hottest = &sandbox.json("report --view lines")["lines"][0];
    assert_contains(hottest["file"].as_str().unwrap(), "fixtures/chain.c");
    assert_eq!(hottest["source"], "BURN(ms); /* the hot line */");
}

const SPLIT_DEBUG_FILE: &str = "objcopy --only-keep-debug chain chain.debug; strip chain";

#[test]
fn debug_information_is_found_in_each_of_its_forms() {
    let link = format!("{SPLIT_DEBUG_FILE}; objcopy --add-gnu-debuglink=chain.debug chain");
    let forms = [
        ("", ""),
        ("-gdwarf-4", &*link),
        ("-Wl,--build-id=none", &format!("{link}; mkdir .debug; mv chain.debug .debug")),
        ("-gsplit-dwarf", ""),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e chain; rm *.dwo"),
        ("-gz=zlib", ""),
        ("-flto", ""),
        ("", "objcopy --remove-section .debug_aranges chain"),
        ("", "objcopy --compress-debug-sections=zlib-gnu chain"),
        ("", "objcopy --compress-debug-sections=zstd chain"),
        ("", "cp chain twin; dwz -m shared.debug -M shared.debug chain twin"),
    ];
    for (flags, afterwards) in forms {
        println!("{flags}: {afterwards}");
        let sandbox = Sandbox::new();
        sandbox
            .build_as("chain", "chain.c", flags)
            .run(&format!("{afterwards}\nsyscap record -q ./chain"));
        assert_symbols_and_lines(&sandbox);
    }
}

#[test]
#[ignore = "needs root"]
fn debug_information_is_found_by_build_id() {
    let sandbox = Sandbox::new();
    sandbox.build_as("chain", "chain.c", "-Wl,--build-id=0xab0123456789abcdef").run(&format!(
        "{SPLIT_DEBUG_FILE}; mkdir -p debug/.build-id/ab; mv chain.debug debug/.build-id/ab/0123456789abcdef.debug
         unshare -m sh -c 'mount --bind debug /usr/lib/debug; syscap record -q ./chain'"
    ));
    assert_symbols_and_lines(&sandbox);
}

#[test]
fn a_debug_file_of_another_build_is_not_used() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build("split").run(&format!(
        "{SPLIT_DEBUG_FILE}; objcopy --add-gnu-debuglink=chain.debug chain; objcopy --only-keep-debug split chain.debug"
    ));
    let stacks = sandbox.profile("./chain");
    assert_eq!(stacks.under("main"), 0.0);
    assert!(stacks.containing(";chain+0x") > 0.9 * stacks.total(), "{stacks:#?}");
}

#[test]
fn mini_debug_information_gives_function_names() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run(&format!(
        "{SPLIT_DEBUG_FILE}; strip -g chain.debug; xz chain.debug; objcopy --add-section .gnu_debugdata=chain.debug.xz chain"
    ));
    sandbox.profile("./chain").assert_mostly("main;a;b;spin");
}

#[test]
fn a_stripped_function_is_one_row_under_its_own_address() {
    let sandbox = Sandbox::new();
    sandbox.build("host").build_as("lib.so", "library.c", "-shared -fPIC -DNAME=x");
    let address = |name| {
        let digits = sandbox.run(&format!("nm lib.so | grep ' {name}$' | cut -d' ' -f1"));
        format!("lib.so+{:#x}", u64::from_str_radix(digits.trim(), 16).unwrap())
    };
    let chain = format!("main;entry;{};{}", address("x_middle"), address("x_spin"));
    sandbox.run("strip lib.so");
    sandbox.profile("./host ./lib.so 150").assert_mostly(&chain);
    assert_contains(&sandbox.run("syscap report"), "names are missing in lib.so");
}

#[track_caller]
fn assert_inlined(build: &str, chain: &str, inlined: &str, file: &str) {
    let sandbox = Sandbox::new();
    sandbox.run(build);
    let stacks = sandbox.profile("./shapes");
    assert!(stacks.under(&format!("{chain};{inlined}")) > stacks.total() / 2.0, "{stacks:#?}");
    assert!(stacks.complete_share() > 0.95, "{stacks:#?}");
    assert_eq!(row(&sandbox.json("report")["functions"], inlined)["inlined"], true);
    assert_contains(
        row(&sandbox.json("report --view lines")["lines"], inlined)["file"].as_str().unwrap(),
        file,
    );
}

#[test]
fn cpp_has_symbols_inline_frames_and_lines() {
    let build = "g++ -O2 -g $FIXTURES/shapes.cpp -o shapes";
    assert_inlined(
        build,
        "main;geo::Shape::area(int) const",
        "geo::measure<int>(int)",
        "shapes.cpp",
    );
}

#[test]
fn cpp_functions_that_are_local_to_a_file_keep_their_scopes() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.build_as("locals", "locals.cpp", "").profile("./locals");
    for name in [
        "(anonymous namespace)::A::run",
        "(anonymous namespace)::B::run",
        "main::{lambda at 18:",
        "main::{lambda at 19:",
    ] {
        assert!(stacks.containing(name) > 40_000.0, "{name} in {stacks:#?}");
    }
}

#[test]
fn rust_has_symbols_inline_frames_and_lines() {
    assert_inlined(
        "rustc -O -g $FIXTURES/shapes.rs",
        "shapes::Shape::area",
        "shapes::measure",
        "shapes.rs",
    );
}

#[test]
fn go_has_symbols_inline_frames_and_lines() {
    let build = "go build $FIXTURES/shapes.go";
    assert_inlined(build, "runtime.main;main.main;main.(*shape).area", "main.measure", "shapes.go");
}

#[test]
fn a_file_that_was_rewritten_before_the_recorder_opened_it_is_not_used_for_symbols() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.build("chain").build("split").start(
        "exec syscap record -q sh -c 'echo; read go; ./chain 50; sleep 0.1; cat split >chain; echo'",
    );
    job.stop();
    job.send_line().read_line();
    job.signal(Signal::CONT);
    assert_eq!(job.wait(), 0);
    let functions = sandbox.json("report --sort total --limit 1000")["functions"].clone();
    let in_chain: Vec<_> =
        functions.as_array().unwrap().iter().filter(|row| row["library"] == "chain").collect();
    let is_unnamed =
        |row: &&serde_json::Value| row["name"].as_str().unwrap().starts_with("chain+0x");
    assert!(!in_chain.is_empty() && in_chain.iter().all(is_unnamed), "{functions:#}");
}

#[test]
fn the_loaders_entry_point_has_its_name() {
    let sandbox = Sandbox::new();
    let stacks = sandbox.profile("bash -c 'for run in {1..300}; do /bin/true; done'");
    assert!(stacks.under("_start;_dl_start") > 0.0, "{stacks:#?}");
}
