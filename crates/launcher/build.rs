//! Publishes this crate's source folder to the build of `syscap-record`, which builds the preloaded
//! libraries and embeds them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=source={}", env!("CARGO_MANIFEST_DIR"));
}
