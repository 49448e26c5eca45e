//! Encodes processes and threads, with labels that tell apart the many processes of one program.

use serde_json::{Value, json};
use syscap_base::text::file_name;
use syscap_profile::{Profile, Selection};

use crate::shared::shorten::shorten_command;
use crate::shared::time::micros_since_start;

const SHORT_COMMAND_COLUMNS: usize = 60;
const SOURCE_EXTENSIONS: [&str; 21] = [
    "c", "cc", "cpp", "cxx", "C", "m", "rs", "go", "java", "jar", "zig", "f90", "py", "rb", "php",
    "lua", "js", "mjs", "ts", "sh", "pl",
];

pub fn processes(selection: &Selection<'_>) -> Value {
    let micros = |time| micros_since_start(&selection.profile.info, time);
    let processes = selection.profile.processes.iter().map(|process| {
        let started_or_exited = process.is_confirmed
            && selection.filter.keeps_process(process.pid)
            && process.start.or(process.end).is_some();
        json!({
            "pid": process.pid.0,
            "name": &*process.name,
            "subject": subject(&process.command_line),
            "command": &*process.command_line,
            "shortCommand": shorten_command(&process.command_line, SHORT_COMMAND_COLUMNS),
            "parent": process.parent.map(|parent| parent.0),
            "start": process.start.map(micros),
            "end": process.end.map(micros),
            "startedOrExited": started_or_exited,
        })
    });
    processes.collect()
}

pub fn threads(profile: &Profile) -> Value {
    let threads = profile.threads.iter().zip(profile.thread_times()).map(|(thread, time)| {
        json!({
            "process": thread.process.0,
            "tid": thread.tid.0,
            "name": &*thread.name,
            "isIdle": time.is_idle,
        })
    });
    threads.collect()
}

/// Returns what a command works on: its crate, or else its source file, or else its output file.
fn subject(command_line: &str) -> Option<&str> {
    let words: Vec<&str> = command_line.split(' ').collect();
    let value_of = |option| words.windows(2).find(|pair| pair[0] == option).map(|pair| pair[1]);
    let is_source = |word: &&str| {
        !word.starts_with('-')
            && word.rsplit_once('.').is_some_and(|(_, end)| SOURCE_EXTENSIONS.contains(&end))
    };
    let source = || words.iter().copied().skip(1).find(is_source);
    value_of("--crate-name").or_else(source).or_else(|| value_of("-o")).map(file_name)
}

#[cfg(test)]
mod tests {
    use super::subject;

    #[test]
    fn a_command_is_labelled_by_what_it_works_on() {
        for (command, expected) in [
            ("rustc --crate-name regex --edition=2021 src/lib.rs", Some("regex")),
            ("cc1 -quiet -I include -MD deps/a.d src/parser.c -o /tmp/cc1.s", Some("parser.c")),
            ("as --64 -o out/parser.o /tmp/cc1.s", Some("parser.o")),
            ("python3.12 -u tools/build.py", Some("build.py")),
            ("./configure.sh --quiet", None),
        ] {
            assert_eq!(subject(command), expected);
        }
    }
}
