//! Switches on a runtime's support for perf, and clears up after it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use syscap_format::Pid;

use crate::record::procfs;
use crate::symbols::library_name;
use crate::symbols::runtime::{NODE_FLAGS, Runtime};

/// Those would otherwise leave an empty log in the program's folder. `+` is a file without a name.
const NODE_NO_LOG: [&str; 2] = ["--logfile=+", "--no-logfile-per-isolate"];
const JAVA_FLAGS: [&str; 4] = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:+DumpPerfMapAtExit",
    "-XX:+PreserveFramePointer",
];
const PYTHON_VARIABLE: &str = "PYTHONPERFSUPPORT";

/// The words of a script's `#!` line, without `env`.
fn interpreter(script: &Path) -> Option<Vec<String>> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line =
        str::from_utf8(start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?).ok()?;
    let words =
        line.split_whitespace().skip_while(|word| library_name(word) == "env" || *word == "-S");
    Some(words.map(str::to_owned).collect())
}

fn locate(program: &OsStr, path: Option<OsString>) -> Option<PathBuf> {
    let is_program =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_program);
    }
    std::env::split_paths(&path?).map(|folder| folder.join(program)).find(is_program)
}

/// The command that runs `words` with `added` in its environment, and whether that leaves maps that
/// the user did not ask for.
pub fn command(
    words: &[OsString],
    added: &[(OsString, OsString)],
    switches_on: bool,
) -> (Command, bool) {
    let variable = |name: &str| {
        let given = added.iter().rfind(|(key, _)| key == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    };
    let mut words = words.to_vec();
    let script = locate(&words[0], variable("PATH"))
        .filter(|_| switches_on)
        .and_then(|path| Some((interpreter(&path)?, path)));
    let first = script.as_ref().and_then(|(interpreter, _)| interpreter.first().cloned());
    let own = Runtime::named(library_name(&words[0].to_string_lossy())).filter(|_| switches_on);
    let runtime = first.and_then(|first| Runtime::named(library_name(&first))).or(own);
    if let Some((interpreter, path)) =
        script.filter(|_| runtime == Some(Runtime::Node) && own.is_none())
    {
        words.splice(..1, interpreter.into_iter().map(OsString::from).chain([path.into()]));
    }

    let variables =
        ["NODE_OPTIONS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"].into_iter().filter_map(variable);
    let given: Vec<String> = words
        .iter()
        .cloned()
        .chain(variables)
        .map(|word| word.to_string_lossy().replace('_', "-"))
        .collect();
    let has = |option: &str| given.iter().any(|word| word.contains(option));
    let mut command = Command::new(&words[0]);
    // The user's own come later, and so have the last word.
    let is_users = match runtime {
        Some(Runtime::Node) => {
            // What follows the script's name is the script's.
            let mut own = given[1..words.len()].iter().take_while(|word| word.starts_with('-'));
            let wants_log = own.any(|word| word.starts_with("--prof") || word.starts_with("--log"));
            command.args(NODE_FLAGS).args(NODE_NO_LOG.iter().filter(|_| !wants_log));
            has("--perf-basic-prof")
        }
        Some(Runtime::Java) => {
            command.args(JAVA_FLAGS);
            has("DumpPerfMapAtExit")
        }
        Some(Runtime::Python) if variable(PYTHON_VARIABLE).is_none() => {
            command.env(PYTHON_VARIABLE, "1");
            given.windows(2).any(|pair| pair == ["-X", "perf"]) || has("-Xperf")
        }
        _ => true,
    };
    command.args(&words[1..]).envs(added.iter().cloned());
    (command, !is_users)
}

/// Removes the maps that processes which have ended wrote since `start`, in seconds since 1970.
pub fn remove_maps(pids: impl IntoIterator<Item = Pid>, start: i64) {
    for pid in pids.into_iter().filter(|&pid| !procfs::is_running(pid)) {
        let path = format!("/tmp/perf-{pid}.map");
        if fs::symlink_metadata(&path).is_ok_and(|it| it.is_file() && it.mtime() >= start - 1) {
            // One that cannot be removed is another user's.
            let _ = fs::remove_file(path);
        }
    }
}
