//! Describes a run and its process in the capture's metadata.

use std::fs;
use std::os::unix::fs::MetadataExt;

use syscap_format::{Nanos, Pid, Result, Stamp, Writer};
use syscap_metadata::{Program, RecordingInfo, WALL_CLOCK};

use super::settings::Settings;
use crate::{client, sys};

/// The longest string in metadata. It fits one capture frame even if JSON escapes every character.
const MAX_TEXT_CHARS: usize = 8_000;

/// Returns a stamp with the current time and this process's id.
pub fn stamp_now() -> Stamp {
    Stamp::new(Nanos(client::now()), Pid(sys::pid()))
}

/// Converts `bytes` to a string that is short enough for metadata.
pub fn bounded_text(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(bytes.as_ref()).chars().take(MAX_TEXT_CHARS).collect()
}

/// Writes the capture frames that open a run: how it is recorded, and which process it is.
pub fn write_run_start(writer: &mut Writer, settings: &Settings, period: u64) -> Result<()> {
    let command = command_line();
    recording_info(settings.is_cpu_time, period, &command).write(writer, stamp_now())?;
    Program { name: proc_line("self/comm"), ..Program::default() }.write(writer, stamp_now())?;
    writer.process(stamp_now(), command)?;
    writer.flush()
}

fn recording_info(is_cpu_time: bool, period: u64, command: &[u8]) -> RecordingInfo {
    RecordingInfo {
        recorder: env!("CARGO_PKG_VERSION").into(),
        sampler: "self".into(),
        event: if is_cpu_time { "cpu-clock" } else { WALL_CLOCK }.into(),
        period,
        is_cpu_time,
        unwind: "dwarf".into(),
        target: bounded_text(command),
        host: proc_line("sys/kernel/hostname"),
        kernel_release: proc_line("sys/kernel/osrelease"),
        architecture: std::env::consts::ARCH.into(),
        boot_id: proc_line("sys/kernel/random/boot_id"),
        pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
        ..RecordingInfo::default()
    }
}

/// Returns the program's arguments, separated by spaces.
fn command_line() -> Vec<u8> {
    let mut command = read_proc("self/cmdline");
    command.truncate(MAX_TEXT_CHARS);
    for byte in &mut command {
        if *byte == 0 {
            *byte = b' ';
        }
    }
    command.trim_ascii_end().to_vec()
}

fn proc_line(path: &str) -> String {
    bounded_text(read_proc(path).trim_ascii_end())
}

fn read_proc(path: &str) -> Vec<u8> {
    fs::read(format!("/proc/{path}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_command_of_control_characters_fits_one_capture_frame() {
        let info = recording_info(true, u64::MAX, &[1; 100_000]);
        assert_eq!(info.target.len(), MAX_TEXT_CHARS);
        info.write(&mut Writer::from_stream(std::io::sink()), stamp_now()).unwrap();
    }
}
