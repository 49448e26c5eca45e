//! Property tests over arbitrary frames, and arbitrary damage to them.

use std::io::{Cursor, Read};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use syscap_format::{Bus, CounterId, CounterValue, Nanos, Pid, Reader, Stamp, Writer};

use crate::model::{Bytes, OwnedBody, read_all, write};

fn text(max_len: usize) -> impl Strategy<Value = Bytes> {
    vec(1..=u8::MAX, 0..=max_len)
}

fn stack() -> impl Strategy<Value = Vec<u64>> {
    vec(any::<u64>(), 0..12)
}

fn value() -> impl Strategy<Value = CounterValue> {
    prop_oneof![
        any::<i64>().prop_map(CounterValue::Int),
        (-1e300..1e300).prop_map(CounterValue::Float)
    ]
}

fn body() -> impl Strategy<Value = OwnedBody> {
    let id = || 1..1u32 << 24;
    let data = || vec(any::<u8>(), 0..40);
    let build_id = vec(any::<u8>(), 1..21)
        .prop_map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    let bus = prop::sample::select(&[Bus::System, Bus::Session, Bus::Accessibility, Bus::Other]);
    prop_oneof![
        Just(OwnedBody::Timestamp),
        Just(OwnedBody::Exit),
        (-1..1 << 22, stack()).prop_map(|(tid, stack)| OwnedBody::Sample(Some(tid), stack)),
        (any::<[u64; 4]>(), text(40), prop::option::of(build_id))
            .prop_map(|(words, path, id)| OwnedBody::Map(words, path, id)),
        text(60).prop_map(OwnedBody::Process),
        any::<i32>().prop_map(OwnedBody::Fork),
        vec((id(), [text(31), text(31), text(51)], value()), 0..3).prop_map(OwnedBody::Definitions),
        vec((id().prop_map(CounterId), value().prop_map_into()), 0..20).prop_map(OwnedBody::Values),
        (any::<i64>(), [text(23), text(39), text(50)]).prop_map(|(a, b)| OwnedBody::Mark(a, b)),
        (text(39), text(50)).prop_map(|(a, b)| OwnedBody::Metadata(a, b)),
        (any::<u16>(), text(31), text(50)).prop_map(|(a, b, c)| OwnedBody::Log(a, b, c)),
        (text(255), any::<bool>(), data()).prop_map(|(a, b, c)| OwnedBody::Chunk(a, b, c)),
        (any::<(i32, u64, i64)>(), stack())
            .prop_map(|((a, b, c), d)| OwnedBody::Allocation(a, b, c, d)),
        (any::<u8>(), text(30), text(30)).prop_map(|(a, b, c)| OwnedBody::Overlay(a, b, c)),
        (any::<(i32, bool)>(), stack()).prop_map(|((a, b), c)| OwnedBody::Trace(a, b, c)),
        (bus, any::<bool>(), data()).prop_map(|(a, b, c)| OwnedBody::Dbus(a, b, c)),
    ]
}

fn frames(max_count: usize) -> impl Strategy<Value = Vec<(Stamp, OwnedBody)>> {
    let stamp = any::<(i64, i32, i16)>()
        .prop_map(|(time, pid, cpu)| Stamp::new(Nanos(time), Pid(pid)).on_cpu(cpu));
    vec((stamp, body()), 1..max_count)
}

fn written(frames: &[(Stamp, OwnedBody)]) -> Writer {
    let mut writer = Writer::in_memory();
    for (stamp, frame) in frames {
        write(&mut writer, *stamp, frame).unwrap();
    }
    writer
}

/// A source that returns a few bytes at a time, as a pipe may.
struct ShortReads<'a>(&'a [u8], usize);

impl Read for ShortReads<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(buffer)
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0x5E97_CAFD);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn written_frames_read_back_equal(frames in frames(40), step in 1..300usize) {
        let mut writer = written(&frames);
        let bytes = writer.to_bytes().unwrap();
        let mut reader = Reader::new(ShortReads(&bytes, step)).unwrap();
        prop_assert_eq!(read_all(&mut reader), frames);
        prop_assert_eq!(reader.counts(), writer.counts());
        prop_assert_eq!((reader.damage(), reader.skipped()), (None, 0));
    }

    #[test]
    fn a_truncated_field_is_a_prefix_of_whole_characters(name in "\\PC{0,50}") {
        let mark = OwnedBody::Mark(0, [vec![], name.clone().into(), vec![]]);
        let mut writer = written(&[(crate::model::at(1), mark)]);
        let (_, OwnedBody::Mark(_, [_, kept, _])) = read_all(&mut writer.reader().unwrap()).remove(0)
        else {
            panic!("not a mark");
        };
        let kept = String::from_utf8(kept).unwrap();
        prop_assert!(name.starts_with(&kept) && kept.len() <= 39);
        let next = name[kept.len()..].chars().next();
        prop_assert!(next.is_none_or(|next| kept.len() + next.len_utf8() > 39));
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn truncation_keeps_the_complete_frames_before_it(frames in frames(10)) {
        let ends: Vec<usize> =
            (0..=frames.len()).map(|n| written(&frames[..n]).to_bytes().unwrap().len()).collect();
        let bytes = written(&frames).to_bytes().unwrap();
        for len in 0..bytes.len() {
            let Ok(mut reader) = Reader::new(&bytes[..len]) else {
                prop_assert!(len < 256);
                continue;
            };
            let complete = ends.iter().rposition(|&end| end <= len).unwrap();
            prop_assert_eq!(&read_all(&mut reader)[..], &frames[..complete]);
            let damaged_at = reader.damage().map(|damage| damage.offset() as usize);
            prop_assert_eq!(damaged_at, (ends[complete] != len).then_some(ends[complete]));
        }
    }

    #[test]
    fn no_changed_byte_makes_reading_or_appending_panic(frames in frames(8), mask in 1..=u8::MAX) {
        let mut writer = written(&frames);
        writer.intern_name("a name").unwrap();
        let bytes = writer.to_bytes().unwrap();
        let first_frame = usize::from(u16::from_le_bytes([bytes[256], bytes[257]]));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= mask;
            let Ok(mut reader) = Reader::new(Cursor::new(changed)) else {
                prop_assert!(at < 5, "only the magic and the version refuse a file");
                continue;
            };
            let read = read_all(&mut reader);
            if at >= 256 + first_frame {
                prop_assert_eq!(&read[0], &frames[0]);
            }
            let mut copy = Writer::in_memory();
            if copy.append(&mut reader).is_ok() {
                let mut copied = copy.reader().unwrap();
                read_all(&mut copied);
                prop_assert_eq!((copied.damage(), copied.skipped()), (None, 0));
            }
        }
    }
}
