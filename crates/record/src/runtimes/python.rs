//! The option that makes CPython call each function through a trampoline, and write a perf map.
//!
//! The standard library's `_sysconfigdata` module says how the interpreter was built, so the
//! interpreter does not have to be run to find out.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use syscap_symbols::file_contains;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::perf_map;

/// With one of these variables, the user has already made the choice.
const PERF_VARIABLES: [&str; 2] = ["PYTHONPERFSUPPORT", "PYTHON_PERF_JIT_SUPPORT"];
/// The bit of the build's `_Py_TIER2` which says that its JIT is off unless `PYTHON_JIT` is set.
const JIT_OFF_BY_DEFAULT: u32 = 2;
const REMEDY: &str = "pass -X perf to get function names anyway";

pub(super) fn options_to_add(invocation: &Invocation<'_>) -> Result<AddedOptions> {
    let words = invocation.arguments_and_variables(&[]);
    let has_option = words.iter().any(|word| word.starts_with("-Xperf"))
        || words.windows(2).any(|pair| pair[0] == "-X" && pair[1].starts_with("perf"));
    if has_option || PERF_VARIABLES.iter().any(|name| !invocation.environment.text(name).is_empty())
    {
        return Ok(AddedOptions::default());
    }
    let configuration = build_configuration(&invocation.executable).context(
        "its build configuration was not found; from Python 3.12 on, -X perf gives function names",
    )?;
    if !configuration.contains("'PY_HAVE_PERF_TRAMPOLINE': 1") {
        return Ok(AddedOptions::default());
    }
    ensure!(
        !may_use_jit(&configuration, &invocation.environment.text("PYTHON_JIT")),
        "they would switch off its JIT; {REMEDY}"
    );
    ensure!(
        !sets_recursion_limit(&words),
        "the program sets its recursion limit, and they could make deep recursion overflow the \
         stack; {REMEDY}"
    );
    perf_map::check_writable()?;
    Ok(AddedOptions {
        options: vec!["-X".into(), "perf".into()],
        writes_perf_map: true,
        note: None,
    })
}

fn may_use_jit(configuration: &str, python_jit: &str) -> bool {
    let Some((_, value)) = configuration.split_once("-D_Py_TIER2=") else { return false };
    let mode = value.chars().next().and_then(|digit| digit.to_digit(10)).unwrap_or(0);
    mode & JIT_OFF_BY_DEFAULT == 0 || !(python_jit.is_empty() || python_jit.starts_with('0'))
}

/// Whether the program sets its recursion limit. That matters because, with trampolines, each
/// Python call also takes space on the C stack. Only the code after `-c` and the main script are
/// searched, not the modules that they import.
fn sets_recursion_limit(arguments: &[String]) -> bool {
    const CALL: &str = "setrecursionlimit";
    let script = arguments.iter().map(Path::new).find(|path| path.is_file());
    arguments.iter().any(|argument| argument.contains(CALL))
        || script.is_some_and(|script| file_contains(script, CALL.as_bytes()))
}

/// The text of the interpreter's `_sysconfigdata` module.
fn build_configuration(executable: &Path) -> Option<String> {
    let executable = base_interpreter(executable).unwrap_or_else(|| executable.to_owned());
    // The standard library's folder has the name of the executable, such as `python3.13`.
    let name = executable.file_name()?;
    let prefix = executable.parent()?.parent()?;
    let libraries = ["lib64", "lib"].map(|folder| fs::read_dir(prefix.join(folder).join(name)));
    let module = libraries.into_iter().flatten().flatten().flatten().find(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with("_sysconfigdata") && name.ends_with(".py")
    });
    fs::read_to_string(module?.path()).ok()
}

/// Finds the original of an interpreter that was copied into a virtual environment.
fn base_interpreter(executable: &Path) -> Option<PathBuf> {
    let settings = fs::read_to_string(executable.parent()?.parent()?.join("pyvenv.cfg")).ok()?;
    let base = settings.lines().find_map(|line| line.strip_prefix("executable = "))?;
    Path::new(base).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::may_use_jit;

    #[test]
    fn the_jit_depends_on_the_build_and_on_the_variable() {
        assert!(!may_use_jit("-O3", "1"));
        assert!(may_use_jit("-D_Py_TIER2=1 -D_Py_JIT", ""));
        for (variable, expected) in [("", false), ("0", false), ("1", true), ("yes", true)] {
            assert_eq!(may_use_jit("-D_Py_TIER2=3 -D_Py_JIT", variable), expected);
        }
    }
}
