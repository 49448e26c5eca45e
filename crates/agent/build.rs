//! Tells the command line's build where this crate's source is, so that it can build the agent.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    // Only a direct dependent hears it, so it is passed on.
    println!(
        "cargo::metadata=inproc_source={}",
        std::env::var("DEP_SYSCAP_INPROC_SOURCE").unwrap_or_default()
    );
}
