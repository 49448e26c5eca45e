//! Tells the command line's build where this crate's source is, so that it can build the preloaded libraries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
}
