//! Turns a symbol into the name that its function has in the source.

/// The suffixes that compilers add, after a dot, to copies and split-off parts of a function.
const CLONES: [&str; 9] =
    ["cold", "constprop", "isra", "part", "lto_priv", "llvm", "localalias", "__uniq", "abi0"];

/// Whether the symbol is one of C++ or Rust.
pub fn is_mangled(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_Z") || symbol.starts_with(b"_R")
}

pub fn readable(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    if let Some(target) = symbol.strip_suffix("@plt") {
        return format!("{}@plt", demangle(target));
    }
    // A symbol may have a version, as in `memcpy@@GLIBC_2.14`. Go has `@` in module paths too, but
    // never before a capital letter.
    let is_version = |at: &usize| {
        symbol[*at..].trim_start_matches('@').starts_with(|first: char| first.is_ascii_uppercase())
    };
    let version = symbol.find('@').filter(is_version).unwrap_or(symbol.len());
    let original = without_clone_suffixes(&symbol[..version]);
    demangle(original.strip_prefix("__GI_").unwrap_or(original))
}

fn demangle(symbol: &str) -> String {
    let looks_like_rust = symbol.starts_with("_R") || symbol.contains("17h");
    if looks_like_rust && let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    if let Some(name) = demangle_ocaml(symbol) {
        return name;
    }
    let cpp = symbol.starts_with("_Z").then(|| {
        let options = cpp_demangle::DemangleOptions::new().no_return_type().recursion_limit(256);
        let limits = cpp_demangle::ParseOptions::default().recursion_limit(192);
        let (parsed, unread) = cpp_demangle::Symbol::with_tail_and_options(symbol, &limits).ok()?;
        let mut name = Bounded(String::new());
        parsed.structured_demangle(&mut name, &options).ok()?;
        // Some types in a signature cannot be parsed. They stay mangled, to keep overloads apart.
        let unread = String::from_utf8_lossy(unread);
        Some(if unread.is_empty() { name.0 } else { format!("{}({unread})", name.0) })
    });
    cpp.flatten().unwrap_or_else(|| symbol.to_owned())
}

/// OCaml writes `Shop.( +! )` as `camlShop.$2b$21_270`, and before version 5.1 with `__` for the dot. The
/// number stays, since it tells apart the functions of one name, such as all anonymous ones.
fn demangle_ocaml(symbol: &str) -> Option<String> {
    let path = symbol
        .strip_prefix("caml")
        .filter(|path| path.starts_with(|first: char| first.is_ascii_uppercase()))?;
    let path = Some(path.replace("__", ".")).filter(|path| path.contains('.'))?;
    let mut parts = path.split('$');
    let mut name = parts.next()?.to_owned();
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        name.push(u8::from_str_radix(code, 16).ok()?.into());
        name.push_str(rest);
    }
    Some(name)
}

/// A string with a length limit. Back-references let a short mangled symbol expand to any length.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 64 << 10 { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn without_clone_suffixes(mut symbol: &str) -> &str {
    while let Some((before, last)) = symbol.rsplit_once('.') {
        let is_number = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
        symbol = match before.rsplit_once('.') {
            Some((original, kind)) if is_number && CLONES.contains(&kind) => original,
            // Go's `main.part` is a function of its own, and its `main.cold` cannot be told apart.
            _ if ["cold", "localalias", "abi0"].contains(&last) => before,
            _ => break,
        };
    }
    symbol
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn symbols_read_as_in_the_source() {
        let cases = [
            ("_ZN3geo5Shape4areaEi", "geo::Shape::area(int)"),
            ("_ZN3geo5Shape4areaEi.isra.0.cold", "geo::Shape::area(int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4spin", "mycrate::spin"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            (
                "_ZSt9__fill_a1IPiiEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
                "std::__fill_a1<int*, int>(N9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_)",
            ),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("parse.constprop.3", "parse"),
            ("main.part", "main.part"),
            ("main.main.func1.2", "main.main.func1.2"),
            ("runtime.goexit.abi0", "runtime.goexit"),
            ("camlShop.$2b$21_270", "Shop.+!_270"),
            ("camlStdlib__List__map_482", "Stdlib.List.map_482"),
            ("caml_main", "caml_main"),
            ("camlCase", "camlCase"),
            ("f", "f"),
        ];
        for (symbol, name) in cases {
            assert_eq!(readable(symbol.as_bytes()), name);
        }
    }
}
