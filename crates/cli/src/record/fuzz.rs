//! Gives the recorder any bytes as a program's ring, or as its list of generated code.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use syscap_format::{Pid, Reader, Stamp, Writer};
use syscap_rt::ring::Header;

use super::collector::{Collector, Ring};
use super::runtimes::code::GeneratedCode;
use super::{Recording, Source, now};
use crate::capture::extension;

/// No process has it.
const PID: Pid = Pid(i32::MAX - 1);

/// Returns the capture, which must be whole. The first byte chooses the kind of client.
pub fn ring(bytes: &[u8], mut file: File) -> File {
    let (&kind, body) = bytes.split_first().unwrap_or((&0, &[]));
    let dialect =
        [0, Header::SYSCAP, Header::SAMPLER, Header::PROFILER, Header::HEAP][usize::from(kind % 5)];
    let (ring, theirs) = Ring::create(usize::MAX).unwrap();
    let theirs = File::from(theirs);
    theirs.write_all_at(body, rustix::param::page_size() as u64).unwrap();
    ring.header().dialect.store(dialect, Relaxed);
    ring.header().tid.store(PID.0 as u32, Relaxed);
    ring.header().tail.store(body.len().next_multiple_of(8) as u32, Relaxed);

    let heap_interval = (dialect == Header::HEAP).then_some(u64::from(kind & 128) << 10);
    let how = extension::Recording {
        period: 1_000_000,
        is_cpu_time: true,
        heap_interval,
        ..Default::default()
    };
    let writer = Writer::from_file(file.try_clone().unwrap()).unwrap();
    let mut recording = Recording::start(writer, &how).unwrap();
    recording.processes.exec(&mut recording.writer, Stamp::new(now(), PID), "app".into()).unwrap();
    let mut collector = Collector::open(heap_interval).unwrap();
    collector.add(ring, (dialect != 0).then_some(PID));
    collector.drain(&mut recording).unwrap();
    collector.finish(&mut recording).unwrap();
    recording.finish(|| true).unwrap();

    file.rewind().unwrap();
    let mut reader = Reader::new(&file).unwrap();
    while reader.next_frame().unwrap().is_some() {}
    assert!(reader.damage().is_none() && reader.skipped() == 0);
    file.rewind().unwrap();
    file
}

/// As a perf map and as a jitdump.
pub fn generated_code(bytes: &[u8]) {
    let (pid, folder) = (Pid(std::process::id() as i32), tempfile::tempdir().unwrap());
    let map = tempfile::TempPath::try_from_path(format!("/tmp/perf-{pid}.map")).unwrap();
    let dump = folder.path().join("jit-1.dump");
    [&*map, &dump].into_iter().for_each(|path| fs::write(path, bytes).unwrap());
    let mut code = GeneratedCode::default();
    code.notice_map(dump.as_os_str().as_bytes());
    code.catch_up(pid, 0, true);
    let ranges: Vec<_> = code.functions.iter().map(|it| &it.addresses).collect();
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
}
