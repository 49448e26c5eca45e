//! Builds the agent as a shared library for the binary to embed, since `cargo install` installs none.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable =
        |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let sources =
        ["DEP_SYSCAP_AGENT_SOURCE", "DEP_SYSCAP_AGENT_SYSCAP_SOURCE", "DEP_SYSCAP_RT_SOURCE"]
            .map(variable);
    for source in &sources {
        println!("cargo::rerun-if-changed={source}/src");
        println!("cargo::rerun-if-changed={source}/Cargo.toml");
    }

    // Packaged crates name each other by version alone, and the patches point those at the sources.
    let [agent, syscap, rt] = sources;
    let manifest = format!(
        r#"[package]
name = "agent"
edition = "2024"
[lib]
path = "lib.rs"
crate-type = ["cdylib"]
[dependencies]
syscap-agent = {{ path = {agent:?} }}
[patch.crates-io]
syscap = {{ path = {syscap:?} }}
syscap-rt = {{ path = {rt:?} }}
[profile.release]
panic = "abort"
lto = true
codegen-units = 1
strip = "debuginfo"
[workspace]
"#
    );
    let folder = PathBuf::from(variable("OUT_DIR")).join("agent");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join("lib.rs"), "extern crate syscap_agent;\n").unwrap();

    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--offline", "--target", &target, "--target-dir", "target"]);
    // Flags for the binary, such as static linking, do not suit a library that other programs load.
    for inherited in
        ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"]
    {
        cargo.env_remove(inherited);
    }
    assert!(cargo.current_dir(&folder).status().unwrap().success(), "the agent did not build");
    let built = folder.join("target").join(target).join("release/libagent.so");
    println!("cargo::rustc-env=SYSCAP_AGENT_LIBRARY={}", built.display());
}
