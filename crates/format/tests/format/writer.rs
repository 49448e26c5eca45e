//! Tests of the writer's destinations, limits and failures.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use syscap_format::{CounterId, ErrorKind, Frame, FrameKind, Nanos, Reader, Tid, Writer};

use crate::model::{OwnedBody, at, bodies};

#[test]
fn each_flush_brings_the_file_and_its_header_up_to_date() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.syscap");
    let mut writer = Writer::create(&path).unwrap();
    assert_eq!(bodies(&mut Reader::open(&path).unwrap()), []);
    for (flushes, end) in [(1, 150), (2, 400)] {
        writer.mark(at(100), Nanos(end - 100), "g", "n", "").unwrap();
        writer.flush().unwrap();
        let mut reader = Reader::open(&path).unwrap();
        assert_eq!(reader.header().start, Some(Nanos(100)));
        assert_eq!(reader.header().end, Some(Nanos(end)));
        assert_eq!(bodies(&mut reader).len(), flushes);
    }
}

#[test]
fn writing_continues_after_reading_back_and_saving() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    let copy = folder.path().join("b");
    let mut writer = Writer::create(&path).unwrap();
    for _ in 0..5000 {
        writer.sample(at(1), Tid(1), &[1; 20]).unwrap();
    }
    assert!(writer.reader().unwrap().next_frame().unwrap().is_some());
    writer.save_as(&copy).unwrap();
    writer.exit(at(2)).unwrap();
    drop(writer);
    assert_eq!(bodies(&mut Reader::open(&copy).unwrap()).len(), 5000);
    assert_eq!(bodies(&mut Reader::open(&path).unwrap()).len(), 5001);
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_a_capture() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    let copy = folder.path().join("b");
    fs::write(&path, "was here").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    Writer::create(&path).unwrap().save_as(&copy).unwrap();
    for file in [path, copy] {
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_file_in_append_mode_gets_one_header() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::from_file(File::options().append(true).open(&file).unwrap()).unwrap();
    for _ in 0..2 {
        writer.exit(at(5)).unwrap();
        writer.flush().unwrap();
    }
    let mut reader = Reader::open(&file).unwrap();
    assert_eq!(bodies(&mut reader), [OwnedBody::Exit, OwnedBody::Exit]);
    assert_eq!(reader.damage(), None);
}

#[test]
fn a_rejected_frame_writes_nothing() {
    let mut writer = Writer::in_memory();
    writer.sample(at(1), Tid(1), &[7; 8187]).unwrap();
    let long = "x".repeat(70_000);
    let refusals = [
        (writer.sample(at(1), Tid(1), &[7; 8188]), ErrorKind::TooLarge),
        (writer.mark(at(1), Nanos(0), "g", "n", &long), ErrorKind::TooLarge),
        (writer.intern_name(&long).map(drop), ErrorKind::TooLarge),
        (writer.set_counters(at(1), &[(CounterId(0), 1.into())]), ErrorKind::InvalidInput),
        (writer.map(at(1), 0..1, 0, 0, "a", Some("xyz")), ErrorKind::InvalidInput),
    ];
    for (result, kind) in refusals {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
    writer.process(at(2), "before\0after").unwrap();
    assert_eq!(writer.counts().get(FrameKind::Sample), 1);
    let expected =
        [OwnedBody::Sample(Some(1), vec![7; 8187]), OwnedBody::Process(b"before".to_vec())];
    assert_eq!(bodies(&mut writer.reader().unwrap()), expected);
}

#[test]
fn an_encoded_frame_is_parsed_and_copied_as_it_is() {
    let mut first = Writer::in_memory();
    first.mark(at(100), Nanos(50), "g", "n", "m").unwrap();
    let bytes = first.to_bytes().unwrap();
    let frame = &bytes[256..];
    let mut second = Writer::in_memory();
    assert_eq!(Frame::parse(frame).unwrap().body.kind(), FrameKind::Mark);
    assert!(Frame::parse(&frame[..96]).is_none() && second.encoded(&frame[..96]).is_err());
    second.encoded(frame).unwrap();
    assert_eq!(second.to_bytes().unwrap()[72..], bytes[72..]);
}

#[test]
fn an_embedded_file_of_any_size_ends_in_one_last_chunk() {
    for size in [0, 1, 65_244, 200_000] {
        let contents: Vec<u8> = (0..size).map(|n| (n % 251) as u8).collect();
        let mut writer = Writer::in_memory();
        writer.file(at(1), "/proc/x", &contents[..]).unwrap();
        let mut joined = Vec::new();
        let mut lasts = Vec::new();
        for frame in bodies(&mut writer.reader().unwrap()) {
            let OwnedBody::Chunk(_, is_last, data) = frame else { panic!("{frame:?}") };
            joined.extend(data);
            lasts.push(is_last);
        }
        assert_eq!(joined, contents);
        assert_eq!(lasts.iter().position(|&is_last| is_last), Some(lasts.len() - 1));
    }
}

/// A destination that accepts bytes up to a limit, and then reports a full disk.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<(Vec<u8>, usize)>>);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (stored, limit) = &mut *self.0.lock().unwrap();
        let room = bytes.len().min(*limit - stored.len());
        stored.extend(&bytes[..room]);
        if room == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(room) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_failed_flush_can_be_tried_again() {
    let disk = Disk::default();
    let mut writer = Writer::from_stream(disk.clone());
    for _ in 0..10 {
        writer.exit(at(1)).unwrap();
    }
    for limit in [100, 300] {
        disk.0.lock().unwrap().1 = limit;
        assert_eq!(writer.flush().unwrap_err().kind(), ErrorKind::Io);
    }
    disk.0.lock().unwrap().1 = usize::MAX;
    writer.flush().unwrap();
    assert_eq!(writer.to_bytes().unwrap_err().kind(), ErrorKind::Unsupported);
    let stored = disk.0.lock().unwrap().0.clone();
    assert_eq!(bodies(&mut Reader::new(&stored[..]).unwrap()), vec![OwnedBody::Exit; 10]);
}

/// Runs this test again as a child that inherits descriptor 5.
#[cfg(target_os = "linux")]
#[test]
fn a_child_writes_to_the_descriptor_in_its_environment() {
    if let Some(mut writer) = Writer::from_env().unwrap() {
        return writer.process(at(1), "child").unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, [0xFF; 1000]).unwrap();
    let child = std::process::Command::new("sh")
        .args(["-c", r#"SYSPROF_TRACE_FD=5 exec "$0" a_child_writes_to 5<>"$1""#])
        .args([&std::env::current_exe().unwrap(), file.path()])
        .output()
        .unwrap();
    assert!(child.status.success());
    let mut reader = Reader::open(&file).unwrap();
    assert_eq!(bodies(&mut reader), [OwnedBody::Process(b"child".to_vec())]);
    assert_eq!(reader.damage(), None);
}
