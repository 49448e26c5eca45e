//! Removes arguments, which may hold secrets, from the command lines in a capture.
//!
//! A capture has each command line as one string, and a program can overwrite its own with any text.
//! Where the end of the program's name is in doubt, these functions therefore remove too much.

use std::sync::LazyLock;

use regex::Regex;
use syscap_format::{Body, Frame};

use crate::metadata::{Extension, RecordingInfo};

/// The first word of a command line. An ellipsis marks a quoted word that was cut at a space.
pub fn program_of(command_line: &str) -> String {
    let word = command_line.split_whitespace().next().unwrap_or_default();
    match word.strip_prefix('\'') {
        Some(start) if !start.ends_with('\'') => format!("{start}…"),
        _ => word.into(),
    }
}

/// The name of a process or a thread without the options that a program may have copied into it.
pub fn without_options(name: &str) -> &str {
    name.split_once(" -").map_or(name, |(start, _)| start)
}

/// Describes the target of a recording. If the target was a command, its arguments are left out.
pub fn target_of(recording: &RecordingInfo) -> String {
    /// The targets of `record -a`, `--cgroup` and `-p`.
    static DESCRIPTION: LazyLock<Regex> = LazyLock::new(|| {
        let process = r"[^,]{0,15} \(\d+\)";
        let pattern = format!("^(the whole system|the control group /.*|{process}(, {process})*)$");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    let is_file_name = recording.is_imported && ["folded", "pprof"].contains(&&*recording.sampler);
    if is_file_name || DESCRIPTION.is_match(&recording.target) {
        without_options(&recording.target).into()
    } else {
        program_of(&recording.target)
    }
}

/// Removes the arguments from a capture frame that is being copied. Returns whether to keep it.
pub fn remove_from(frame: &mut Frame<'_>) -> bool {
    // A replacement text must outlive the capture frame. Only one short text leaks for each process and
    // thread.
    let leak = |text: String| (&*text.leak()).into();
    match &mut frame.body {
        Body::Process { command_line, .. } => {
            *command_line = leak(program_of(&command_line.to_string_lossy()));
        }
        Body::Metadata { id, value, .. } => {
            let (key, text) = match Extension::parse(id.as_bytes(), value.as_bytes()) {
                Some(Ok(Extension::RecordingInfo(it))) => ("target", target_of(&it)),
                Some(Ok(Extension::Program(it))) => ("name", without_options(&it.name).into()),
                Some(Ok(Extension::ThreadName(it))) => ("name", without_options(&it.name).into()),
                Some(Ok(_)) => return true,
                // Unknown metadata may hold anything. Sysprof's has the command and its environment.
                Some(Err(_)) | None => return false,
            };
            let Ok(serde_json::Value::Object(mut json)) = serde_json::from_slice(value.as_bytes())
            else {
                return false;
            };
            json.insert(key.into(), text.into());
            *value = leak(serde_json::Value::Object(json).to_string());
        }
        Body::FileChunk { path, .. } => {
            return !path.to_string_lossy().trim_end_matches(".gz").ends_with("/cmdline");
        }
        _ => {}
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_loses_its_arguments_and_a_description_stays() {
        for (target, expected) in [
            ("./app --password=x", "./app"),
            ("app\tsecret", "app"),
            ("'/opt/my app' secret", "/opt/my…"),
            ("'a(1)' secret", "'a(1)'"),
            ("the whole system", "the whole system"),
            ("the control group /a b", "the control group /a b"),
            ("Web Content (12), sh (13)", "Web Content (12), sh (13)"),
            ("", ""),
        ] {
            let recording = RecordingInfo { target: target.into(), ..RecordingInfo::default() };
            assert_eq!(target_of(&recording), expected);
        }
    }
}
