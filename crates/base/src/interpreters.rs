//! Recognises the executables and libraries of interpreters by their file names.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Ruby,
    Php,
    Lua,
}

/// The names of the interpreters, without their versions.
const PROGRAMS: [(&str, Language); 6] = [
    ("python", Language::Python),
    ("ruby", Language::Ruby),
    ("php", Language::Php),
    ("php-cgi", Language::Php),
    ("php-fpm", Language::Php),
    ("lua", Language::Lua),
];

impl Language {
    /// The language of an executable such as `python3.14t` or `php-fpm8.2`.
    pub fn of_executable(file_name: &str) -> Option<Self> {
        let is_named = |program: &str| file_name.strip_prefix(program).is_some_and(is_version);
        PROGRAMS.iter().find(|(program, _)| is_named(program)).map(|&(_, language)| language)
    }

    /// The language of a library such as `libpython3.12.so.1.0` or `libruby-3.1.so.3.1.2`.
    pub fn of_library(file_name: &str) -> Option<Self> {
        let (stem, abi_version) = file_name.strip_prefix("lib")?.split_once(".so")?;
        Self::of_executable(stem).filter(|_| abi_version.chars().all(is_digit_or_dot))
    }

    /// The language of a file that is either an interpreter's executable or its library.
    pub fn of_module(file_name: &str) -> Option<Self> {
        Self::of_executable(file_name).or_else(|| Self::of_library(file_name))
    }
}

/// Whether `text` is empty, or a version with the flags of a build, such as `-3.1` or `3.13td`.
fn is_version(text: &str) -> bool {
    let text = ["-dbg", "-c++"].iter().find_map(|build| text.strip_suffix(build)).unwrap_or(text);
    let numbers = text.strip_prefix('-').unwrap_or(text).trim_end_matches(['d', 'm', 't']);
    text.is_empty() || (!numbers.is_empty() && numbers.chars().all(is_digit_or_dot))
}

fn is_digit_or_dot(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Python => "Python",
            Self::Ruby => "Ruby",
            Self::Php => "PHP",
            Self::Lua => "Lua",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Language::{self, Lua, Php, Python, Ruby};

    #[test]
    fn executables_are_recognised() {
        for (language, names) in [
            (Some(Python), "python python3 python3.11 python3.14t python3.13td python3.11-dbg"),
            (Some(Ruby), "ruby ruby3.1"),
            (Some(Php), "php php8.2 php83 php-cgi php-fpm8.2"),
            (Some(Lua), "lua lua5.4"),
            (None, "python3-config pythond phpize php-config luac luajit rubyfmt libphp.so"),
        ] {
            for name in names.split(' ') {
                assert_eq!(Language::of_executable(name), language, "{name}");
            }
        }
    }

    #[test]
    fn libraries_are_recognised_and_extensions_are_not() {
        for (language, names) in [
            (Some(Python), "libpython3.12.so.1.0 libpython3.14t.so libpython3.so"),
            (Some(Ruby), "libruby-3.1.so.3.1.2 libruby.so.3.4"),
            (Some(Php), "libphp.so libphp8.2.so"),
            (Some(Lua), "liblua5.4.so.0 liblua.so.5.4 liblua-5.4.so liblua5.4-c++.so.0"),
            (None, "liblua5.4-lpeg.so.2 libluajit-5.1.so.2 libboost_python311.so python3.11"),
        ] {
            for name in names.split(' ') {
                assert_eq!(Language::of_library(name), language, "{name}");
            }
        }
    }
}
