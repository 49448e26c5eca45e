//! Tests of reading captures from other writers, including old and damaged captures.

use syscap_format::{Bus, CounterId, CounterValue, ErrorKind, Nanos, Reader};

use crate::model::Field::{Fixed, Raw, Reserved, U16, U32, U64};
use crate::model::{OwnedBody, RawCapture, at, bodies, read_all};

const TODAY: &str = "2024-05-06T07:08:09Z";

/// Builds a capture with one frame of each kind. `pick` chooses between a bit-field's two layouts.
fn every_kind(big_endian: bool, filler: u8) -> RawCapture {
    let pick = |little: u32, big: u32| if big_endian { big } else { little };
    let flag = pick(1, 0x8000) as u16;
    let mut file = RawCapture::new(big_endian, TODAY, [10, 99], filler);
    file.frame(1, 11, &[])
        .frame(2, 12, &[U16(2), Reserved(2), U32(8), U64(0x1122), U64(0x3344)])
        .frame(3, 13, &[U64(1), U64(2), U64(3), U64(4), Raw(b"/bin/a\0@c0de\0")])
        .frame(4, 14, &[Raw(b"caf\xE9 -v\0")])
        .frame(5, 15, &[U32(9)])
        .frame(6, 16, &[])
        .frame(7, 17, &[U32(2), U64(0xE000_0001), Raw(b"f\0"), U64(0xE000_0002), Raw(b"gh\0")]);
    let id = U32(pick(5 | 1 << 24, 5 << 8 | 1));
    let count = U16(1);
    let unused = Reserved(6);
    let first = U64(1.5f64.to_bits());
    file.frame(8, 18, &[count, unused, Fixed("c", 32), Fixed("n", 32), Fixed("d", 52), id, first]);
    let ids = [U32(0), U32(5), Raw(&[0; 24])];
    let values = [Reserved(8), U64(77), Reserved(48)];
    let group: Vec<_> = [U16(1), Reserved(6)].into_iter().chain(ids).chain(values).collect();
    file.frame(9, 19, &group)
        .frame(10, 20, &[U64(6), Fixed("g", 24), Fixed("n", 40), Raw(b"m\0")])
        .frame(11, 21, &[Fixed("id", 40), Raw(b"v\0")])
        .frame(12, 22, &[U16(16), Reserved(6), Fixed("d", 32), Raw(b"m\0")])
        .frame(13, 23, &[U16(flag), U16(2), Fixed("/p", 256), Raw(b"xy")])
        .frame(14, 24, &[U64(0x50), U64(64), U32(8), U16(1), Reserved(2), U64(0x60)])
        .frame(15, 25, &[Raw(&[2]), Reserved(3), U16(2), U16(3), Raw(b"/s\0/de\0")])
        .frame(16, 26, &[U16(1), U16(flag), U32(8), U64(0x70)])
        .frame(17, 27, &[U16(pick(1 | 1 << 2, 1 << 14 | 1) as u16), U16(1), Raw(b"z")]);
    file
}

#[test]
fn both_byte_orders_read_alike_whatever_the_reserved_bytes_hold() {
    let text = |text: &str| text.as_bytes().to_vec();
    let expected = [
        OwnedBody::Timestamp,
        OwnedBody::Sample(Some(8), vec![0x1122, 0x3344]),
        OwnedBody::Map([1, 2, 3, 4], text("/bin/a"), Some("c0de".into())),
        OwnedBody::Process(b"caf\xE9 -v".to_vec()),
        OwnedBody::Fork(9),
        OwnedBody::Exit,
        OwnedBody::Jitmap(vec![(0xE000_0001, text("f")), (0xE000_0002, text("gh"))]),
        OwnedBody::Definitions(vec![(5, ["c", "n", "d"].map(text), CounterValue::Float(1.5))]),
        OwnedBody::Values(vec![(CounterId(5), 77.into())]),
        OwnedBody::Mark(6, ["g", "n", "m"].map(text)),
        OwnedBody::Metadata(text("id"), text("v")),
        OwnedBody::Log(16, text("d"), text("m")),
        OwnedBody::Chunk(text("/p"), true, text("xy")),
        OwnedBody::Allocation(8, 0x50, 64, vec![0x60]),
        OwnedBody::Overlay(2, text("/s"), text("/de")),
        OwnedBody::Trace(8, true, vec![0x70]),
        OwnedBody::Dbus(Bus::Session, true, text("z")),
    ];
    let expected: Vec<_> = (11..).map(|time| at(time).on_cpu(3)).zip(expected).collect();
    for (big_endian, filler) in [(false, 0), (true, 0), (false, 0xAB), (true, b'@')] {
        let file = every_kind(big_endian, filler);
        let mut reader = file.reader();
        assert_eq!(read_all(&mut reader), expected);
        assert_eq!(reader.header().big_endian, big_endian);
        assert_eq!(reader.time_range(), Some((Nanos(10), Nanos(99))));
        assert!(reader.counts().iter().all(|(_, count)| count == 1));
    }
}

#[test]
fn an_old_file_has_no_thread_ids_and_takes_its_times_from_its_frames() {
    let mut file = RawCapture::new(false, "2017-03-01T10:00:00Z", [0, 0], b'@');
    file.frame(2, 9_000_000, &[U16(0), Reserved(2), U32(1234)])
        .frame(3, 5_000_000, &[U64(1), U64(2), U64(3), U64(4), Raw(b"a\0")])
        .frame(7, 9_001, &[U32(0)]);
    let mut reader = file.reader();
    let map = OwnedBody::Map([1, 2, 3, 4], b"a".to_vec(), None);
    assert_eq!(
        bodies(&mut reader),
        [OwnedBody::Sample(None, vec![]), map, OwnedBody::Jitmap(vec![])]
    );
    assert_eq!((reader.header().start, reader.header().end), (None, None));
    assert_eq!(reader.time_range(), Some((Nanos(5_000_000), Nanos(9_000_000))));
}

#[test]
fn unknown_malformed_and_index_frames_are_skipped() {
    let mut file = RawCapture::new(false, TODAY, [1, 2], 0);
    file.frame(1, 1, &[U64(0)]);
    file.bytes[256 + 20..256 + 24].copy_from_slice(&0x5350_4958u32.to_le_bytes());
    file.frame(99, 1, &[U64(5)]).frame(2, 1, &[U16(9), U16(0), U32(1), U64(1)]).frame(6, 2, &[]);
    let mut reader = file.reader();
    assert_eq!(bodies(&mut reader), [OwnedBody::Exit]);
    assert_eq!((reader.skipped(), reader.damage()), (2, None));
}

#[test]
fn a_tail_of_zeros_ends_the_capture_with_a_warning() {
    let mut file = RawCapture::new(false, TODAY, [1, 2], 0);
    file.frame(6, 2, &[]).bytes.extend([0; 4096]);
    let mut reader = file.reader();
    assert_eq!(bodies(&mut reader), [OwnedBody::Exit]);
    let warning = reader.damage().unwrap().to_string();
    assert_eq!(warning, "the capture is damaged at byte 280: zeros follow, as after a crash");
    assert!(reader.next_frame().unwrap().is_none());
}

#[test]
fn other_files_are_refused_with_the_cause() {
    let refusal = |bytes: &[u8]| {
        let error = Reader::new(bytes).unwrap_err();
        (error.kind(), error.to_string())
    };
    let mut file = RawCapture::new(false, TODAY, [1, 2], 0).bytes;
    assert_eq!(refusal(b""), (ErrorKind::NotACapture, "it is empty".into()));
    assert_eq!(refusal(b"PERFILE2").0, ErrorKind::NotACapture);
    assert_eq!(refusal(&file[..100]).1, "it ends inside its header");
    file[4] = 2;
    assert_eq!(refusal(&file).0, ErrorKind::Unsupported);
}
