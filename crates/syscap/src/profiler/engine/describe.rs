//! The `syscap.*` metadata of a run, as `docs/format.md` lays it down.

use std::fs;
use std::os::unix::fs::MetadataExt;

use syscap_format::{Nanos, Pid, Result, Stamp, Writer};

use super::Settings;
use crate::collector::now;
use crate::profiler::Clock;

/// Leaves room in a frame, even if every character needs an escape.
const LONGEST_TEXT: usize = 8_000;

/// Now, in this process.
pub fn stamp() -> Stamp {
    Stamp::new(Nanos(now()), Pid(syscap_inproc::sys::pid()))
}

/// Each of `fields` is a key and its value in JSON.
pub fn write(
    writer: &mut Writer,
    name: &str,
    fields: &[(&str, &dyn std::fmt::Display)],
) -> Result<()> {
    let fields: Vec<String> =
        fields.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
    writer.metadata(stamp(), format!("syscap.{name}/1"), format!("{{{}}}", fields.join(",")))
}

/// As a string of JSON.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let mut json = String::from('"');
    for character in String::from_utf8_lossy(text.as_ref()).chars().take(LONGEST_TEXT) {
        match character {
            '"' | '\\' | '\0'..' ' => json += &format!("\\u{:04x}", u32::from(character)),
            _ => json.push(character),
        }
    }
    json + "\""
}

/// Tells how the run is recorded, and of which process.
pub fn start(writer: &mut Writer, settings: &Settings, period: u64) -> Result<()> {
    let read = |path: &str| fs::read(format!("/proc/{path}")).unwrap_or_default();
    let line = |path: &str| quoted(read(path).trim_ascii_end());
    let mut command = read("self/cmdline");
    command.truncate(LONGEST_TEXT);
    command.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
    let (command, is_cpu_time) = (command.trim_ascii_end(), settings.clock == Clock::Cpu);
    let fields: [(&str, &dyn std::fmt::Display); 12] = [
        ("recorder", &quoted(env!("CARGO_PKG_VERSION"))),
        ("sampler", &quoted("self")),
        ("event", &quoted(if is_cpu_time { "cpu-clock" } else { "wall-clock" })),
        ("period", &period),
        ("is_cpu_time", &is_cpu_time),
        ("unwind", &quoted("dwarf")),
        ("target", &quoted(command)),
        ("host", &line("sys/kernel/hostname")),
        ("kernel_release", &line("sys/kernel/osrelease")),
        ("architecture", &quoted(std::env::consts::ARCH)),
        ("boot_id", &line("sys/kernel/random/boot_id")),
        ("pid_namespace", &fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino())),
    ];
    write(writer, "recording", &fields)?;
    write(writer, "program", &[("name", &line("self/comm"))])?;
    writer.process(stamp(), command)?;
    writer.flush()
}
