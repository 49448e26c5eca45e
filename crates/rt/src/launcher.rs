//! The protocol between the launcher library and the recorder.
//!
//! As a JIT runtime starts, the library connects to the recorder and sends nothing. The recorder
//! reads the process's program, arguments and environment from `/proc`. It answers with a list of
//! items, each of which is a tag byte and a C string, and closes the connection.

use core::ffi::CStr;

/// The variable that holds the name of the recorder's abstract socket.
pub const RECORDER_VARIABLE: &CStr = c"SYSCAP_LAUNCHER_RECORDER";

/// The variable that holds `PID:NAME:NAME...`: the variables that were added for that process alone.
pub const ADDED_VARIABLE: &CStr = c"SYSCAP_LAUNCHER_ADDED";

/// The library ignores an answer that is longer.
pub const MAX_ANSWER_BYTES: usize = 16 << 10;

/// An option to put before the program's own arguments.
pub const OPTION: u8 = b'o';
/// The options go after the first argument instead.
pub const AFTER_SUBCOMMAND: u8 = b's';
/// A `NAME=VALUE` to add to the environment.
pub const VARIABLE: u8 = b'v';
/// A file that the process must be able to read, or else it has to run unchanged.
pub const READS: u8 = b'r';
/// A folder in which the process must be able to create a file, or else it has to run unchanged.
pub const WRITES: u8 = b'w';
/// The last item, without which the answer is incomplete.
pub const END: u8 = b'.';

/// The items of an answer, without the last. Returns `None` if the answer is incomplete.
pub fn items(answer: &[u8]) -> Option<impl Iterator<Item = (u8, &CStr)> + Clone> {
    let items = answer.strip_suffix(&[END, 0])?;
    matches!(items.last(), None | Some(0)).then(|| {
        items.split_inclusive(|&byte| byte == 0).filter_map(|item| {
            let (&tag, text) = item.split_first()?;
            Some((tag, CStr::from_bytes_with_nul(text).ok()?))
        })
    })
}

/// The file name of a program without its version, as in `node-20`, `java11` and `bun.exe`.
pub fn without_version(name: &[u8]) -> &[u8] {
    let mut name = name.strip_suffix(b".exe").unwrap_or(name);
    while let [start @ .., b'0'..=b'9' | b'.' | b'-'] = name {
        name = start;
    }
    name
}

/// Whether a program with this file name may be a runtime to which the recorder adds options.
pub fn takes_options(name: &[u8]) -> bool {
    matches!(without_version(name), b"node" | b"nodejs" | b"java" | b"deno" | b"bun")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_answer_has_items() {
        let answer = b"o-a.\0vA=1\0.\0";
        let expected = [(OPTION, c"-a."), (VARIABLE, c"A=1")];
        assert!(items(answer).is_some_and(|items| items.eq(expected)));
        assert!((0..answer.len()).all(|len| answer.get(..len).and_then(items).is_none()));
    }
}
