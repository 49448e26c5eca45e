//! Guesses whether a command will start a JIT runtime, without running anything.
//!
//! Only such a command preloads the launcher library, so that native programs load nothing. The
//! search starts at the command, and follows the words of shells, shell scripts and makefiles. It
//! never reads the arguments of any other program: `grep node notes.txt` starts no runtime.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use syscap_base::text::file_name;
use syscap_rt::launcher::takes_options;

use super::invocation::{Environment, interpreter_of};

/// Programs whose purpose is to start a runtime.
const LAUNCHERS: [&str; 13] = [
    "npm", "npx", "yarn", "pnpm", "pnpx", "corepack", "bunx", "mvn", "mvnw", "gradle", "gradlew",
    "ant", "sbt",
];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Programs, other than shells, that run the command in their arguments.
const WRAPPERS: [&str; 22] = [
    "env", "time", "timeout", "nice", "ionice", "nohup", "setsid", "stdbuf", "taskset", "numactl",
    "chrt", "flock", "xargs", "prlimit", "setarch", "setpriv", "unshare", "asdf", "mise", "volta",
    "fnm", "make",
];
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

const MAX_SCRIPTS: usize = 16;
const MAX_WORDS_PER_SCRIPT: usize = 2000;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

pub(super) fn may_start_runtime(command: &[OsString], environment: Environment<'_>) -> bool {
    let Some(program) = command.first() else { return false };
    let mut search = Search::default();
    let program = program.to_string_lossy();
    let mut words = vec![&*program];
    let arguments: Vec<_> = command[1..].iter().map(|word| word.to_string_lossy()).collect();
    let name = file_name(&program);
    if SHELLS.contains(&name) || WRAPPERS.contains(&name) {
        words.extend(arguments.iter().flat_map(|argument| split_words(argument)));
    }
    // A shell script may run its arguments.
    let file = environment.locate(program.as_ref().as_ref());
    if file.as_deref().is_some_and(is_shell_script) {
        words.extend(arguments.iter().map(|argument| &**argument));
    }

    for word in words {
        let executable = environment.locate(word.as_ref());
        if search.visit(word, executable) {
            return true;
        }
        // A script that is given to a shell need be neither executable nor marked as one.
        if SHELLS.contains(&name) && word.ends_with(".sh") {
            search.add_script(word.into());
        }
    }
    search.read_scripts(environment)
}

#[derive(Default)]
struct Search {
    seen: HashSet<PathBuf>,
    unread: VecDeque<PathBuf>,
}

impl Search {
    /// Whether `word`, which may stand for `file`, starts a runtime. A shell script is queued.
    fn visit(&mut self, word: &str, file: Option<PathBuf>) -> bool {
        if starts_runtime(word) {
            return true;
        }
        if file_name(word) == "make" {
            for makefile in MAKEFILES {
                self.add_script(makefile.into());
            }
        }
        let Some(file) = file.filter(|file| file.is_file()) else { return false };
        if is_shell_script(&file) {
            self.add_script(file);
            return false;
        }
        interpreter_of(&file).is_some_and(|words| starts_runtime(&words[0].to_string_lossy()))
    }

    fn add_script(&mut self, path: PathBuf) {
        if self.seen.len() < MAX_SCRIPTS && path.is_file() && self.seen.insert(path.clone()) {
            self.unread.push_back(path);
        }
    }

    /// Whether any queued script, or one that it names by a path, starts a runtime.
    fn read_scripts(&mut self, environment: Environment<'_>) -> bool {
        while let Some(script) = self.unread.pop_front() {
            let mut bytes = Vec::new();
            // A script that cannot be read has no words.
            let _ = File::open(&script)
                .and_then(|file| file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes));
            let text = String::from_utf8_lossy(&bytes);
            let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            let words: IndexSet<&str> = code.flat_map(split_words).collect();
            for word in words.into_iter().take(MAX_WORDS_PER_SCRIPT) {
                let file = if !word.contains('/') {
                    // The system's own shell scripts are too many to follow.
                    environment.locate(word.as_ref()).filter(|file| !is_shell_script(file))
                } else if Path::new(word).is_file() {
                    Some(word.into())
                } else {
                    // A path often starts with the script's folder, as in `$(dirname "$0")/run`.
                    Some(script.with_file_name(word.trim_start_matches('/')))
                };
                if self.visit(word, file) {
                    return true;
                }
            }
        }
        false
    }
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-+./".contains(c)).filter(|it| !it.is_empty())
}

fn starts_runtime(word: &str) -> bool {
    let name = file_name(word);
    takes_options(name.as_bytes()) || LAUNCHERS.contains(&name)
}

fn is_shell_script(file: &Path) -> bool {
    let is_shell = |words: Vec<OsString>| SHELLS.contains(&file_name(&words[0].to_string_lossy()));
    interpreter_of(file).is_some_and(is_shell)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_words_that_may_be_run_are_searched() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("outer", "#!/bin/sh\nexec \"$(dirname \"$0\")/inner\"\n"),
            ("inner", "#!/usr/bin/env bash\n\"$JAVA_HOME/bin/java\" -jar app.jar\n"),
            ("commented", "#!/bin/sh\n# Faster than node.\n./native node_count\n"),
            ("graph", "#!/usr/bin/python3\nnode = 1\n"),
            ("tool", "#!/usr/bin/env node\n"),
            ("build", "#!/bin/sh\ntool --all\n"),
            ("blank", "#!/usr/bin/env -S\n"),
        ] {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let variables = [("PATH".into(), folder.path().into())];
        let check = |words: &[&str]| {
            let command: Vec<_> = words.iter().map(OsString::from).collect();
            may_start_runtime(&command, Environment(&variables))
        };
        for command in
            [&["outer"][..], &["npm"], &["build"], &["env", "tool"], &["sh", "-c", "a;node-20 b"]]
        {
            assert!(check(command), "{command:?}");
        }
        for command in [&["commented"][..], &["graph"], &["blank"], &["grep", "node"]] {
            assert!(!check(command), "{command:?}");
        }
    }
}
