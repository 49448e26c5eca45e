//! Completes the names of script frames from their source files.
//!
//! Lua keeps no names of functions, and Python before 3.11 keeps no names of their classes. Their walkers
//! give the line of the definition instead. Both may also give a path that is relative to the process's
//! working folder.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use syscap_capture::{Frame, ScriptFrame};
use syscap_format::Pid;
use syscap_rt::script::DEFINITION_LINE_SEPARATOR;
use syscap_symbols::open_regular;

const MAX_SOURCE_BYTES: u64 = 4 << 20;
/// A cache that reaches this many entries is emptied.
const MAX_CACHED: usize = 1 << 16;

#[derive(Default)]
pub struct ScriptNames {
    /// The absolute form of each relative path.
    paths: HashMap<(Pid, Arc<str>), Arc<str>>,
    /// The complete name for each pair of a file and an incomplete name.
    functions: HashMap<(Arc<str>, Arc<str>), Arc<str>>,
}

impl ScriptNames {
    /// Types and completes a name that a walker gave for a frame of `pid`.
    pub fn frame(&mut self, pid: Pid, name: &[u8]) -> Frame {
        let frame = Frame::from_name(&String::from_utf8_lossy(name));
        let Frame::Script(script) = &frame else { return frame };
        let Some(mut file) = script.file.clone() else { return frame };
        if self.paths.len() + self.functions.len() >= MAX_CACHED {
            *self = Self::default();
        }
        if !file.starts_with(['/', '<', '[']) {
            file = self
                .paths
                .entry((pid, file))
                .or_insert_with_key(|(_, file)| absolute(pid, file))
                .clone();
        }
        let mut function = script.function.clone();
        if let Some((name, line)) = script.function.rsplit_once(DEFINITION_LINE_SEPARATOR)
            && let Ok(line) = line.parse()
        {
            let complete =
                || complete_name(name, line, &read_source(pid, &file).unwrap_or_default()).into();
            function =
                self.functions.entry((file.clone(), function)).or_insert_with(complete).clone();
        }
        Frame::Script(Arc::new(ScriptFrame { function, file: Some(file), ..**script }))
    }
}

/// A process that has exited is taken to have had the recorder's working folder.
fn absolute(pid: Pid, file: &Arc<str>) -> Arc<str> {
    let folder =
        std::fs::read_link(format!("/proc/{pid}/cwd")).or_else(|_| std::env::current_dir());
    let path: PathBuf = folder.unwrap_or_default().join(&**file).components().collect();
    let path = path.to_string_lossy();
    if places(pid, &path).iter().any(|place| Path::new(place).is_file()) {
        path.into()
    } else {
        file.clone()
    }
}

/// The process's own view of a file, and the recorder's, which still works after the process has exited.
fn places(pid: Pid, file: &str) -> [String; 2] {
    [format!("/proc/{pid}/root{file}"), file.into()]
}

fn read_source(pid: Pid, file: &str) -> Option<String> {
    let source = places(pid, file).iter().find_map(|place| open_regular(Path::new(place)))?;
    let mut bytes = Vec::new();
    source.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}').to_owned())
}

/// Only Lua's functions come with an empty `name`.
fn complete_name(name: &str, line: usize, source: &str) -> String {
    let lines: Vec<&str> = source.lines().take(line).collect();
    let definition = lines.split_last().filter(|_| lines.len() == line);
    if name.is_empty() {
        let name = definition.and_then(|(text, _)| lua_name(text));
        return name.map_or_else(|| format!("<function:{line}>"), str::to_owned);
    }
    let scopes =
        definition.filter(|_| name != "<module>").map(|(text, before)| python_scopes(text, before));
    scopes.unwrap_or_default() + name
}

/// Reads `function NAME(` or `NAME = function(`. A line with two functions is ambiguous.
fn lua_name(line: &str) -> Option<&str> {
    let is_in_name = |character: char| character.is_alphanumeric() || "_.:".contains(character);
    let code = line.split("--").next()?;
    let mut keywords = code.match_indices("function").filter(|&(at, keyword)| {
        !code[..at].ends_with(is_in_name) && !code[at + keyword.len()..].starts_with(is_in_name)
    });
    let (at, keyword) = keywords.next().filter(|_| keywords.next().is_none())?;
    let name = match code[at + keyword.len()..].split('(').next()?.trim() {
        "" => code[..at]
            .trim_end()
            .strip_suffix('=')?
            .trim_end()
            .rsplit(|it| !is_in_name(it))
            .next()?,
        declared => declared,
    };
    (!name.is_empty() && name.chars().all(is_in_name)).then_some(name)
}

/// The classes and functions around a definition, by their indentation, as `__qualname__` writes them.
fn python_scopes(definition: &str, before: &[&str]) -> String {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let mut limit = indentation(definition);
    let mut scopes = String::new();
    for line in before.iter().rev() {
        let code = line.trim_start();
        // A closing bracket may end a header that has several lines.
        if indentation(line) >= limit || code.is_empty() || code.starts_with(['#', ')', ']']) {
            continue;
        }
        limit = indentation(line);
        let mut words = code.trim_start_matches("async ").split([' ', '(', ':']);
        match (words.next(), words.next()) {
            (Some("class"), Some(name)) => scopes.insert_str(0, &format!("{name}.")),
            (Some("def"), Some(name)) => scopes.insert_str(0, &format!("{name}.<locals>.")),
            _ => {}
        }
    }
    scopes
}

#[cfg(test)]
mod tests {
    use super::complete_name;

    #[test]
    fn a_lua_function_is_named_as_its_definition_names_it() {
        for (line, name) in [
            ("local function heavy(n) -- a function", "heavy"),
            ("function Account:deposit (amount)\r", "Account:deposit"),
            ("M.call_function = function(x)", "M.call_function"),
            ("  { run = function()", "run"),
            ("table.sort(t, function(a, b)", "<function:1>"),
            ("function a() return function() end end", "<function:1>"),
            ("", "<function:1>"),
        ] {
            assert_eq!(complete_name("", 1, line), name);
        }
    }

    #[test]
    fn a_python_function_gets_its_enclosing_scopes() {
        let source = "class Other: pass\nclass A(\n  Base,\n):\n  def first(self): pass\n\n# note\n  if X:\n    \
                      async def m(self):\n      def inner(): pass\ndef top(): pass";
        assert_eq!(complete_name("m", 9, source), "A.m");
        assert_eq!(complete_name("inner", 10, source), "A.m.<locals>.inner");
        assert_eq!(complete_name("top", 11, source), "top");
        assert_eq!(complete_name("moved", 99, source), "moved");
    }
}
