//! Resolves addresses in the kernel and its modules, from text in the format of `/proc/kallsyms`.

use syscap_capture::KERNEL;
use syscap_capture::symbols::{SourceFrame, SymbolInfo};

/// The list gives no sizes. An address that lies further than this past a symbol is taken to be in
/// unlisted code.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct KernelSymbols {
    text: Vec<u8>,
    /// The address of each symbol and the offset of its line in `text`, sorted by address.
    lines: Vec<(u64, usize)>,
}

/// A function, and the line that lists it.
pub struct KernelSymbol<'a> {
    pub site: SymbolInfo,
    /// [`KERNEL`], or a module's name in brackets.
    pub library: &'a str,
    pub line: &'a str,
}

impl KernelSymbols {
    /// Reads the symbols of the running kernel. The result is empty if the kernel hides addresses from
    /// this user.
    pub fn local() -> Self {
        Self::parse(std::fs::read("/proc/kallsyms").unwrap_or_default())
    }

    pub fn parse(text: Vec<u8>) -> Self {
        let (mut lines, mut start) = (Vec::new(), 0);
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let digits = line.iter().map_while(|&byte| char::from(byte).to_digit(16));
            let address = digits.fold(0, |address, digit| address << 4 | u64::from(digit));
            if address != 0 {
                lines.push((address, start));
            }
            start += line.len();
        }
        lines.sort();
        Self { text, lines }
    }

    /// Finds a symbol of any kind by its name.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let has_name = |&&(_, start): &&(u64, usize)| {
            let mut fields = self.text[start..].split(u8::is_ascii_whitespace);
            fields.nth(2) == Some(name.as_bytes())
        };
        self.lines.iter().find(has_name).map(|&(address, _)| address)
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let before = &self.lines[..self.lines.partition_point(|it| it.0 <= address)];
        let &(start, _) = before.last()?;
        let aliases = before.iter().rev().take_while(|it| it.0 == start);
        let lines = aliases.filter_map(|&(_, at)| {
            str::from_utf8(self.text[at..].split(|&byte| byte == b'\n').next()?).ok()
        });
        let line = lines
            .min_by_key(|line| rank(line.split_ascii_whitespace().nth(2).unwrap_or_default()))?;
        let mut fields = line.split_ascii_whitespace().skip(1);
        let (kind, name, library) = (fields.next()?, fields.next()?, fields.next());
        let is_function = matches!(kind, "t" | "T" | "w" | "W")
            && !matches!(name, "_etext" | "_einittext")
            && address - start < MAX_FUNCTION_BYTES;
        is_function.then(|| {
            let frames = vec![SourceFrame::named(crate::demangle::readable(name.as_bytes()))];
            KernelSymbol {
                site: SymbolInfo { start, frames },
                library: library.unwrap_or(KERNEL),
                line,
            }
        })
    }
}

/// Orders the names of one address, with the function's usual one first. The others mark the bounds of
/// sections, or serve early boot code or another ABI.
fn rank(name: &str) -> (bool, bool, usize) {
    let is_bound = ["_text_start", "_text_end", "_text", "_stext", "_etext", "_einittext"]
        .iter()
        .any(|end| name.ends_with(end))
        || (name.starts_with("__")
            && ["_start", "_end", "_begin"].iter().any(|end| name.ends_with(end)));
    let is_variant = ["__pi_", "__ia32_", "__do_sys_", "__se_sys_"]
        .iter()
        .any(|prefix| name.starts_with(prefix));
    (is_bound, is_variant, name.bytes().take_while(|&byte| byte == b'_').count())
}

#[cfg(test)]
mod tests {
    use super::KernelSymbols;

    #[test]
    fn names_modules_and_gaps() {
        let symbols = KernelSymbols::parse(
            b"ffffffffc0001000 t ext4_read.isra.0\t[ext4]\r\n\
              ffffffff81000100 T schedule\n\
              ffffffff81000100 T __sched_text_start\n\
              ffffffff81000080 T memcpy\n\
              ffffffff81000080 T __memcpy\n\
              ffffffff81000080 T __pi_memcpy\n\
              ffffffff81000200 T _etext\n\
              0000000000000000 T hidden"
                .to_vec(),
        );
        let at =
            |address| symbols.find(address).map(|it| (it.site.label("").to_string(), it.library));
        assert_eq!(at(0xffffffff810001ff), Some(("schedule".into(), "[kernel]")));
        assert_eq!(at(0xffffffffc0001010), Some(("ext4_read".into(), "[ext4]")));
        assert_eq!(at(0xffffffff81000090), Some(("memcpy".into(), "[kernel]")));
        assert_eq!(symbols.address_of("_etext"), Some(0xffffffff81000200));
        for unlisted in [5, 0xffffffff81000208, 0xffffffffd0000000] {
            assert_eq!(at(unlisted), None);
        }
    }
}
