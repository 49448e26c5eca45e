//! The one-line title that says what a profile is of.

use syscap_base::text::pluralize;
use syscap_profile::Profile;

pub fn title(profile: &Profile) -> String {
    let info = &profile.info;
    match (&info.parts[..], info.recordings().next()) {
        ([part], Some(recording)) => {
            match (part.end.and_then(|end| end.exit_status), info.run_starts.len()) {
                (Some(status @ 1..), _) => format!("(exit status {status}) {}", recording.target),
                (_, runs @ 2..) => format!("({runs} runs) {}", recording.target),
                _ => recording.target.clone(),
            }
        }
        ([] | [_], None) => format!("A capture of {}", info.wall_time),
        (parts, Some(first))
            if parts.iter().all(|part| {
                part.recording.as_ref().is_some_and(|other| other.target == first.target)
            }) =>
        {
            format!("({} parts) {}", parts.len(), first.target)
        }
        (parts, _) => format!("{} merged", pluralize(parts.len() as u64, "recording")),
    }
}
