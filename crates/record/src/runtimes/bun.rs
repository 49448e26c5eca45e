//! The variables that make Bun write a jitdump.
//!
//! Bun refuses to start with a `BUN_JSC_` variable that it does not know, and aborts if it cannot
//! create the file. So no other process may inherit them, which the launcher library sees to.

use anyhow::{Result, ensure};
use syscap_rt::launcher::ADDED_VARIABLE;
use syscap_symbols::file_contains;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::list_files::{self, ListFile};

const VARIABLES: [(&str, &str); 2] =
    [("BUN_JSC_useJITDump", "1"), ("BUN_JSC_jitDumpDirectory", list_files::FOLDER)];

pub(super) fn options_to_add(invocation: &Invocation) -> Result<AddedOptions> {
    let Some(pid) = invocation.pid else { return Ok(AddedOptions::default()) };
    let added = invocation.variable(&ADDED_VARIABLE.to_string_lossy());
    let is_inherited = added.split_once(':').is_some_and(|(owner, _)| owner != pid.to_string());
    if !is_inherited && VARIABLES.iter().any(|(name, _)| !invocation.variable(name).is_empty()) {
        return Ok(AddedOptions::default());
    }
    for (name, _) in VARIABLES {
        let option = name.trim_start_matches("BUN_JSC_");
        ensure!(
            file_contains(&invocation.executable, option.as_bytes()),
            "this version does not have {name}, which Bun 1.5 has"
        );
    }
    list_files::check_writable(Some(pid))?;
    Ok(AddedOptions {
        variables: VARIABLES.into(),
        list_file: Some(ListFile::JitDump),
        ..AddedOptions::default()
    })
}
