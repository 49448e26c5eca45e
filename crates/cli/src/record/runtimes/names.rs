//! Turns what runtimes call their code into `function (file:line)`, the same for each of its tiers.

const V8_KINDS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];

pub fn is_python(raw: &str) -> bool {
    raw.starts_with("py::")
}

pub fn tidy(raw: &str) -> String {
    if let Some((function, file)) = raw.strip_prefix("py::").and_then(|rest| rest.split_once(':')) {
        return format!("{function} ({file})");
    }
    if let Some(rest) = V8_KINDS.iter().find_map(|kind| raw.strip_prefix(kind)) {
        // The sign of the tier, which optimised code may follow with a quote.
        let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
        let is_source = |at: &usize| {
            ["/", "file:", "node:", "["].iter().any(|start| rest[at + 1..].starts_with(start))
        };
        let spaces = || rest.match_indices(' ').map(|(at, _)| at);
        let Some(space) = spaces().find(is_source).or(spaces().next_back()) else {
            return rest.into();
        };
        let (function, source) = (&rest[..space], rest[space + 1..].trim_start_matches("file://"));
        let function = if function.is_empty() { "<anonymous>" } else { function };
        return if source.is_empty() { function.into() } else { format!("{function} ({source})") };
    }
    // Java's is the result's type, the method and its parameters.
    match raw.split_once(' ').and_then(|(result, rest)| Some((result, rest.split_once('(')?.0))) {
        Some((result, method))
            if raw.ends_with(')')
                && method.contains('.')
                && !method.contains(' ')
                && !result.contains(':') =>
        {
            method.into()
        }
        _ => raw.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tiers_get_one_name() {
        for (raw, tidy) in [
            ("JS:~get size /my app/a.js:3:13", "get size (/my app/a.js:3:13)"),
            ("LazyCompile:*get size file:///my app/a.js:3:13", "get size (/my app/a.js:3:13)"),
            ("JS:^ node:fs:1:1", "<anonymous> (node:fs:1:1)"),
            ("py::Table.scan:/a.py", "Table.scan (/a.py)"),
            ("long app.Main.hot(int, java.lang.String)", "app.Main.hot"),
            ("Interpreter", "Interpreter"),
            ("RegExp:a b.c(d)", "RegExp:a b.c(d)"),
        ] {
            assert_eq!(super::tidy(raw), tidy);
        }
    }
}
