//! Turns the names that runtimes give their code into script frames. All tiers of a function get the
//! same frame.

use syscap_base::text::truncate_bytes;
use syscap_capture::{Frame, ScriptFrame};

const V8_PREFIXES: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];
const PYTHON_PREFIX: &str = "py::";
const MAX_NAME_BYTES: usize = 2000;

pub fn is_python(name: &str) -> bool {
    name.starts_with(PYTHON_PREFIX)
}

pub fn to_frame(name: &str) -> Frame {
    let name = truncate_bytes(name.to_owned(), MAX_NAME_BYTES);
    match python_frame(&name).or_else(|| v8_frame(&name)).or_else(|| java_frame(&name)) {
        Some(script) => Frame::Script(script.into()),
        None => Frame::from_name(&name),
    }
}

/// Reads `py::function:file`.
fn python_frame(name: &str) -> Option<ScriptFrame> {
    let (function, file) = name.strip_prefix(PYTHON_PREFIX)?.split_once(':')?;
    Some(ScriptFrame::new(function, file))
}

/// Reads `JS:*function file:line:column`. Both the function and the file may have spaces.
fn v8_frame(name: &str) -> Option<ScriptFrame> {
    let rest = V8_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    // One character gives the tier, and optimised code may add a quote.
    let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
    let precedes_source = |at: &usize| {
        ["/", "file:", "node:", "["].iter().any(|start| rest[at + 1..].starts_with(start))
    };
    let spaces = || rest.match_indices(' ').map(|(at, _)| at);
    let Some(space) = spaces().find(precedes_source).or(spaces().next_back()) else {
        return Some(ScriptFrame::without_source(rest));
    };
    let function = if space == 0 { "<anonymous>" } else { &rest[..space] };
    Some(match rest[space + 1..].trim_start_matches("file://") {
        "" => ScriptFrame::without_source(function),
        source => ScriptFrame::new(function, source),
    })
}

/// Reads `ResultType package.Class.method(parameters)`.
fn java_frame(name: &str) -> Option<ScriptFrame> {
    let (result_type, rest) = name.strip_suffix(')')?.split_once(' ')?;
    let (method, _) = rest.split_once('(')?;
    let is_method = method.contains('.') && !method.contains(' ') && !result_type.contains(':');
    is_method.then(|| ScriptFrame::without_source(method))
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_tiers_of_a_function_get_one_name() {
        for (raw, expected) in [
            ("JS:~get size /my app/a.js:3:13", "get size (/my app/a.js:3:13)"),
            ("LazyCompile:*get size file:///my app/a.js:3:13", "get size (/my app/a.js:3:13)"),
            ("JS:^ node:fs:1:1", "<anonymous> (node:fs:1:1)"),
            ("py::Table.scan:/a.py", "Table.scan (/a.py)"),
            ("long app.Main.hot(int, java.lang.String)", "app.Main.hot"),
            ("Interpreter", "Interpreter"),
            ("RegExp:a b.c(d)", "RegExp:a b.c(d)"),
        ] {
            assert_eq!(super::to_frame(raw).name().unwrap(), expected);
        }
    }
}
