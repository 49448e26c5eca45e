//! Names in the kernel and its modules, from text in the form of `/proc/kallsyms`.

use super::{Site, SourceFrame};

/// The library that the kernel's own functions are said to be in.
pub const KERNEL: &str = "[kernel]";

/// The list gives no sizes. A gap larger than this holds code that it does not list.
const LONGEST_FUNCTION: u64 = 256 << 10;

/// Tells this boot of this machine from all others. Kernel addresses mean something within one only.
pub fn boot_id() -> &'static str {
    static ID: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}

#[derive(Default)]
pub struct KernelSymbols {
    text: Vec<u8>,
    /// Each symbol's address, and where its line starts.
    lines: Vec<(u64, usize)>,
}

/// A function, and the line that lists it.
pub struct KernelSymbol<'a> {
    pub site: Site,
    /// [`KERNEL`], or a module's name in brackets.
    pub library: &'a str,
    pub line: &'a str,
}

impl KernelSymbols {
    /// Those of the running kernel. Empty where it hides their addresses from this user.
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

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let &(start, at) = self.lines[..self.lines.partition_point(|it| it.0 <= address)].last()?;
        let line = str::from_utf8(self.text[at..].split(|&byte| byte == b'\n').next()?).ok()?;
        let mut fields = line.split_ascii_whitespace().skip(1);
        let (kind, name, library) = (fields.next()?, fields.next()?, fields.next());
        let is_function = matches!(kind, "t" | "T" | "w" | "W")
            && !matches!(name, "_etext" | "_einittext")
            && address - start < LONGEST_FUNCTION;
        is_function.then(|| {
            let frames = vec![SourceFrame::named(super::demangle::readable(name.as_bytes()))];
            KernelSymbol { site: Site { start, frames }, library: library.unwrap_or(KERNEL), line }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::KernelSymbols;

    #[test]
    fn names_modules_and_gaps() {
        let symbols = KernelSymbols::parse(
            b"ffffffffc0001000 t ext4_read.isra.0\t[ext4]\r\n\
              ffffffff81000100 T schedule\n\
              ffffffff81000200 T _etext\n\
              0000000000000000 T hidden"
                .to_vec(),
        );
        let at =
            |address| symbols.find(address).map(|it| (it.site.label("").to_string(), it.library));
        assert_eq!(at(0xffffffff810001ff), Some(("schedule".into(), "[kernel]")));
        assert_eq!(at(0xffffffffc0001010), Some(("ext4_read".into(), "[ext4]")));
        for unlisted in [5, 0xffffffff81000208, 0xffffffffd0000000] {
            assert_eq!(at(unlisted), None);
        }
    }
}
