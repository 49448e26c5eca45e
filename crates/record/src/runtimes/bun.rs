//! The variables that make Bun write a jitdump.
//!
//! Bun refuses to start with a `BUN_JSC_` variable that it does not know, and aborts if it cannot
//! create the file. So no other process may inherit them, which the launcher library sees to.

use anyhow::{Result, ensure};
use rustix::fs::StatVfsMountFlags;
use syscap_rt::launcher::ADDED_VARIABLE;
use syscap_symbols::file_contains;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::list_files::{self, ListFile};

const VARIABLES: [(&str, &str); 2] =
    [("BUN_JSC_useJITDump", "1"), ("BUN_JSC_jitDumpDirectory", list_files::FOLDER)];
/// The versions that have those variables, but are not known to work with them. Bun 1.3 maps its
/// jitdump without the right to read it.
const OLD_VERSIONS: [&str; 3] = ["1.2", "1.3", "1.4"];

pub(super) fn options_to_add(invocation: &Invocation) -> Result<AddedOptions> {
    let Some(pid) = invocation.pid else { return Ok(AddedOptions::default()) };
    let added = invocation.variable(&ADDED_VARIABLE.to_string_lossy());
    let is_inherited = added.split_once(':').is_some_and(|(owner, _)| owner != pid.to_string());
    if !is_inherited && VARIABLES.iter().any(|(name, _)| !invocation.variable(name).is_empty()) {
        return Ok(AddedOptions::default());
    }
    let has_version = |start: &&str| {
        file_contains(&invocation.executable, format!("/download/bun-v{start}.").as_bytes())
    };
    ensure!(
        !OLD_VERSIONS.iter().any(has_version),
        "versions before 1.5 abort with them; update Bun"
    );
    ensure!(
        rustix::fs::statvfs(list_files::FOLDER)
            .is_ok_and(|folder| !folder.f_flag.contains(StatVfsMountFlags::NOEXEC)),
        "it would abort, since /tmp is mounted noexec"
    );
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
