//! Builds the preloaded libraries so that the recorder can embed them, because `cargo install` does
//! not install libraries.
//!
//! The script generates a workspace that wraps each library's crate in a `cdylib`, and runs Cargo
//! on it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable =
        |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let sources = ["AGENT", "HEAP", "LAUNCHER", "AGENT_INPROC", "RT"]
        .map(|name| variable(&format!("DEP_SYSCAP_{name}_SOURCE")));
    for source in &sources {
        println!("cargo::rerun-if-changed={source}/src");
        println!("cargo::rerun-if-changed={source}/Cargo.toml");
    }

    // Packaged crates depend on each other by version alone. The patches redirect those
    // dependencies to the local sources.
    let [agent, heap, launcher, inproc, rt] = sources;
    let workspace = format!(
        r#"[workspace]
members = ["agent", "heap", "launcher"]
resolver = "3"
[patch.crates-io]
syscap-inproc = {{ path = {inproc:?} }}
syscap-rt = {{ path = {rt:?} }}
[profile.release]
panic = "abort"
lto = true
codegen-units = 1
strip = "debuginfo"
"#
    );
    let folder = PathBuf::from(variable("OUT_DIR")).join("preloaded");
    let target = variable("TARGET");
    for (name, source) in [("agent", agent), ("heap", heap), ("launcher", launcher)] {
        let manifest = format!(
            r#"[package]
name = "{name}"
edition = "2024"
[lib]
path = "lib.rs"
crate-type = ["cdylib"]
[dependencies]
syscap-{name} = {{ path = {source:?} }}
syscap-inproc = {{ path = {inproc:?} }}
"#
        );
        fs::create_dir_all(folder.join(name)).unwrap();
        fs::write(folder.join(name).join("Cargo.toml"), manifest).unwrap();
        let library = format!(
            "#![no_std]\nextern crate syscap_{name};\nsyscap_inproc::freestanding_library!();\n"
        );
        fs::write(folder.join(name).join("lib.rs"), library).unwrap();
    }
    fs::write(folder.join("Cargo.toml"), workspace).unwrap();

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--offline", "--target", &target, "--target-dir", "target"]);
    // Flags for the binary, such as static linking, do not suit a library that other programs load.
    // The libraries link no C library, so that they load into a program that uses any.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Clink-arg=-nostdlib\x1F-Ctarget-feature=-crt-static");
    for inherited in ["RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"] {
        cargo.env_remove(inherited);
    }
    assert!(
        cargo.current_dir(&folder).status().unwrap().success(),
        "the preloaded libraries did not build"
    );
    println!(
        "cargo::rustc-env=SYSCAP_PRELOADED={}",
        folder.join("target").join(target).join("release").display()
    );
}
