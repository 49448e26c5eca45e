//! Works out which runtime a command starts, and with which arguments, without running anything.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use syscap_base::procfs;
use syscap_format::Pid;
use syscap_symbols::runtime::Runtime;

/// The kernel reads this many bytes of a `#!` line.
const MAX_SHEBANG_BYTES: u64 = 256;

/// The recorder's environment, with the variables that the user added for the command.
#[derive(Clone, Copy)]
pub struct Environment<'a>(pub &'a [(OsString, OsString)]);

impl Environment<'_> {
    fn get(self, name: &str) -> Option<OsString> {
        let added = self.0.iter().rfind(|(key, _)| key == name);
        added.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }

    /// Finds a program as `execvp` does.
    pub(super) fn locate(self, program: &OsStr) -> Option<PathBuf> {
        let is_program = |path: &PathBuf| {
            fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        };
        if program.as_encoded_bytes().contains(&b'/') {
            return Some(program.into()).filter(is_program);
        }
        std::env::split_paths(&self.get("PATH")?)
            .map(|folder| folder.join(program))
            .find(is_program)
    }
}

pub(super) type Variables = HashMap<OsString, OsString>;

/// The environment that a process started with.
pub(super) fn variables_of(pid: Pid) -> Option<Variables> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let parse = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    // Of two entries with one name, the first counts.
    Some(bytes.rsplit(|&byte| byte == 0).filter_map(parse).collect())
}

/// A command that starts a runtime, directly or through a script's `#!` line.
pub(super) struct Invocation {
    pub runtime: Runtime,
    /// The runtime's program, as the command or the `#!` line spells it.
    pub program: OsString,
    pub arguments: Vec<OsString>,
    variables: Variables,
    /// The file of the program, with symbolic links resolved.
    pub executable: PathBuf,
    /// The process, if it has been started.
    pub pid: Option<Pid>,
}

impl Invocation {
    /// Returns `None` if the command does not start a known runtime.
    pub fn parse(command: &[OsString], environment: Environment<'_>) -> Option<Self> {
        let mut words = command.to_vec();
        if runtime_of(command.first()?.as_ref()).is_none() {
            let script = environment.locate(&command[0])?;
            let interpreter = interpreter_of(&script)?;
            words.splice(..1, interpreter.into_iter().chain([script.into()]));
        }
        let program = words.remove(0);
        let runtime = runtime_of(program.as_ref())?;
        let executable = environment.locate(&program)?.canonicalize().ok()?;
        let variables = std::env::vars_os().chain(environment.0.iter().cloned()).collect();
        Some(Self { runtime, program, arguments: words, variables, executable, pid: None })
    }

    /// Returns `None` if the process does not run a known runtime.
    pub fn of_process(pid: Pid) -> Option<Self> {
        let executable = procfs::executable(pid)?;
        let runtime = runtime_of(&executable)?;
        let mut words = procfs::arguments(pid).into_iter().map(OsString::from_vec);
        let program = words.next()?;
        let (arguments, variables) = (words.collect(), variables_of(pid)?);
        Some(Self { runtime, program, arguments, variables, executable, pid: Some(pid) })
    }

    /// The value of a variable, which is empty if the variable is not set.
    pub fn variable(&self, name: &str) -> String {
        self.variables.get(OsStr::new(name)).map_or_else(String::new, |it| it.display().to_string())
    }

    /// Whether the program only has the runtime's name, as the shims of version managers do. Such a
    /// program may start any version of the runtime, with any options.
    pub fn is_wrapper(&self) -> bool {
        runtime_of(&self.executable) != Some(self.runtime)
            || !first_bytes(&self.executable).is_some_and(|bytes| bytes.starts_with(b"\x7fELF"))
    }

    /// The arguments, followed by the words in each of the environment `variables`.
    pub fn arguments_and_variables(&self, variables: &[&str]) -> Vec<String> {
        let mut words: Vec<String> =
            self.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        for variable in variables {
            let value = self.variable(variable);
            words
                .extend(value.split_whitespace().map(|word| word.trim_matches(['"', '\'']).into()));
        }
        words
    }
}

/// The file that `command` runs, without resolving symbolic links. For a script, this is the
/// program that its `#!` line names.
pub fn program_of(command: &[OsString], environment: Environment<'_>) -> Option<PathBuf> {
    let file = environment.locate(command.first()?)?;
    match interpreter_of(&file) {
        Some(words) => environment.locate(words.first()?),
        None => Some(file),
    }
}

fn runtime_of(program: &Path) -> Option<Runtime> {
    Runtime::named(program.file_name()?.to_str()?)
}

fn first_bytes(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_SHEBANG_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The words that a script's `#!` line runs. There is at least one.
pub(super) fn interpreter_of(script: &Path) -> Option<Vec<OsString>> {
    let bytes = first_bytes(script)?;
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    let words = parse_shebang(str::from_utf8(&bytes[..end]).ok()?)?;
    (!words.is_empty()).then(|| words.into_iter().map(OsString::from).collect())
}

/// The program and the arguments that a `#!` line runs, without `env`. Returns `None` for a line
/// that needs more of `env` than splitting at spaces.
fn parse_shebang(line: &str) -> Option<Vec<&str>> {
    const BLANKS: [char; 2] = [' ', '\t'];
    let line = line.strip_prefix("#!")?.trim_matches(BLANKS);
    // The kernel passes everything after the program as one argument.
    let (program, argument) = match line.split_once(BLANKS) {
        Some((program, rest)) => (program, Some(rest.trim_start_matches(BLANKS))),
        None => (line, None),
    };
    if !program.ends_with("/env") {
        return program.contains('/').then(|| [program].into_iter().chain(argument).collect());
    }
    match argument?.strip_prefix("-S") {
        Some(words) if words.contains(['"', '\'', '\\', '$', '#']) => None,
        Some(words) => Some(words.split_whitespace().collect()),
        None => Some(vec![argument?]),
    }
}

#[cfg(test)]
mod tests {
    use super::parse_shebang;

    #[test]
    fn a_shebang_is_split_as_the_kernel_and_env_split_it() {
        assert_eq!(parse_shebang("#! /bin/node -a -b ").unwrap(), ["/bin/node", "-a -b"]);
        assert_eq!(parse_shebang("#!/usr/bin/env node -a").unwrap(), ["node -a"]);
        assert_eq!(parse_shebang("#!/usr/bin/env -S node -a -b").unwrap(), ["node", "-a", "-b"]);
        assert_eq!(parse_shebang("#!/usr/bin/env node\r").unwrap(), ["node\r"]);
        assert_eq!(parse_shebang("#!/usr/bin/env -S node '-a'"), None);
        assert_eq!(parse_shebang("#!node"), None);
    }
}
