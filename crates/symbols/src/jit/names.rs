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
    let parsers = [python_frame, v8_frame, jsc_frame, dotnet_frame, java_frame];
    match parsers.iter().find_map(|parse| parse(&name)) {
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
    // One character gives the tier. Optimised code may add a quote, and has an `o` before the tier
    // if it is entered in the middle of a loop.
    let rest = rest.strip_prefix('o').filter(|rest| rest.starts_with(['+', '*'])).unwrap_or(rest);
    let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
    let precedes_source = |at: &usize| {
        ["/", "file:", "node:", "["].iter().any(|start| rest[at + 1..].starts_with(start))
    };
    let spaces = || rest.match_indices(' ').map(|(at, _)| at);
    let Some(space) = spaces().find(precedes_source).or(spaces().next_back()) else {
        return Some(ScriptFrame::without_source(rest));
    };
    Some(match rest[space + 1..].trim_start_matches("file://") {
        "" if space == 0 => ScriptFrame::without_source("<anonymous>"),
        "" => ScriptFrame::without_source(&rest[..space]),
        source => without_position(ScriptFrame::new(&rest[..space], source)),
    })
}

/// Drops the position at which a function starts, since a frame's line is the one that was running.
/// An anonymous function has nothing else to be known by, so the position becomes its name.
fn without_position(frame: ScriptFrame) -> ScriptFrame {
    let function = match (&*frame.function, frame.line.zip(frame.column)) {
        ("", Some((line, column))) => format!("<anonymous:{line}:{column}>").into(),
        ("", None) => "<anonymous>".into(),
        _ => frame.function,
    };
    ScriptFrame { function, file: frame.file, line: None, column: None }
}

/// Reads `JSC-Tier: function#hash`, which Bun writes. The hash is that of the function's source.
fn jsc_frame(name: &str) -> Option<ScriptFrame> {
    let (_, rest) = name.strip_prefix("JSC-")?.split_once(": ")?;
    Some(match rest.rsplit_once('#')? {
        ("", hash) => ScriptFrame::without_source(&format!("<anonymous#{hash}>")),
        (function, _) => ScriptFrame::without_source(function),
    })
}

/// Reads `ResultType [Assembly] Namespace.Class::Method(parameters)[tier]`.
fn dotnet_frame(name: &str) -> Option<ScriptFrame> {
    let (before, after) = name.split_once("::")?;
    let (_, class) = before.rsplit_once("] ")?;
    let (method, _) = after.split_once('(')?;
    Some(ScriptFrame::without_source(&format!("{class}.{method}")))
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
            ("JS:~get size /my app/a.js:3:13", "get size (/my app/a.js)"),
            ("LazyCompile:*get size file:///my app/a.js:3:13", "get size (/my app/a.js)"),
            ("JS:o+'open /a.js:3:13", "open (/a.js)"),
            ("JS:o*open /a.js:3:13", "open (/a.js)"),
            ("JS:open /a.js:3:13", "open (/a.js)"),
            ("JS:^ node:fs:1:7", "<anonymous:1:7> (node:fs)"),
            ("instance int64[] [app] App.Main::Hot(int64)[OptimizedTier1]", "App.Main.Hot"),
            ("JSC-FTL: hot#ETg3Ch", "hot"),
            ("JSC-DFG: #ETg3Ch", "<anonymous#ETg3Ch>"),
            ("py::Table.scan:/a.py", "Table.scan (/a.py)"),
            ("long app.Main.hot(int, java.lang.String)", "app.Main.hot"),
            ("Interpreter", "Interpreter"),
            ("RegExp:a b.c(d)", "RegExp:a b.c(d)"),
        ] {
            let frame = super::to_frame(raw);
            assert_eq!(frame.name().unwrap(), expected);
            assert_eq!(super::Frame::from_name(expected), frame);
        }
    }
}
