//! Publishes this crate's source folder to the build of `syscap-record`, which builds the preloaded
//! libraries and embeds them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
    // Cargo shows metadata only to direct dependents, so this script forwards `syscap-inproc`'s.
    println!(
        "cargo::metadata=inproc_source={}",
        std::env::var("DEP_SYSCAP_INPROC_SOURCE").unwrap_or_default()
    );
}
