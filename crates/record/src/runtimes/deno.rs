//! The option that makes Deno write a perf map.

use anyhow::{Result, ensure};
use syscap_symbols::file_contains;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::list_files::{self, ListFile};
use super::v8;

const FLAGS_OPTION: &str = "--v8-flags";
const FLAGS_VARIABLE: &str = "DENO_V8_FLAGS";
/// The subcommands that run the user's code in this process.
const SUBCOMMANDS: [&str; 5] = ["run", "serve", "test", "bench", "eval"];
const SCRIPT_ENDINGS: [&str; 8] = [".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"];

pub(super) fn options_to_add(invocation: &Invocation) -> Result<AddedOptions> {
    let words = invocation.arguments_and_variables(&[]);
    let Some(first) = words.first() else { return Ok(AddedOptions::default()) };
    let has_subcommand = SUBCOMMANDS.contains(&first.as_str());
    // Without a subcommand, as in `deno -A main.ts`, Deno runs a script.
    let operand = words.iter().find(|word| !word.starts_with('-'));
    let is_script = |word: &String| SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending));
    if !(has_subcommand || operand.is_some_and(is_script))
        || !file_contains(&invocation.executable, FLAGS_VARIABLE.as_bytes())
    {
        return Ok(AddedOptions::default());
    }

    let given_option = words.iter().find_map(|word| word.strip_prefix(FLAGS_OPTION));
    let lists = [given_option.unwrap_or_default(), &invocation.variable(FLAGS_VARIABLE)].join(",");
    let given: Vec<_> = lists.trim_start_matches('=').split(',').map(String::from).collect();
    if !v8::needs_options(&given, &[])? {
        return Ok(AddedOptions::default());
    }
    ensure!(
        given_option.is_none(),
        "it takes {FLAGS_OPTION} only once; put your own flags in {FLAGS_VARIABLE}"
    );
    list_files::check_writable(invocation.pid)?;
    let flags: Vec<_> = v8::options().collect();
    Ok(AddedOptions {
        options: vec![format!("{FLAGS_OPTION}={}", flags.join(",")).into()],
        follows_subcommand: has_subcommand,
        list_file: Some(ListFile::PerfMap),
        ..AddedOptions::default()
    })
}
