//! Links the shared library under the name that it is installed with.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // The library is never unloaded, because threads run its code when they exit.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsyscap.so.0,-z,nodelete");
    }
}
