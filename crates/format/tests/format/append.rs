//! Tests of appending one capture to another.

use syscap_format::{Body, Counter, CounterId, CounterValue, Nanos, Pid, Tid, Writer};

use crate::model::Field::{Raw, U16, U32, U64};
use crate::model::{OwnedBody, RawCapture, at, bodies, named_stacks, read_all};

fn capture(names: [&str; 2], counter: &str, value: i64) -> Writer {
    let mut writer = Writer::in_memory();
    let stack = names.map(|name| writer.intern_name(name).unwrap());
    writer.sample(at(value), Tid(7), &stack).unwrap();
    let id = writer.new_counter_id().unwrap();
    let definition = Counter::new(id, "queue", counter, CounterValue::Int(0));
    writer.define_counters(at(value), &[definition]).unwrap();
    writer.set_counters(at(value), &[(id, value.into())]).unwrap();
    writer
}

#[test]
fn names_and_counters_keep_their_meaning() {
    let mut joined = capture(["parse", "main"], "in", 10);
    joined.append(&mut capture(["main", "start"], "out", 20).reader().unwrap()).unwrap();
    let frames = bodies(&mut joined.reader().unwrap());
    assert_eq!(named_stacks(&frames), [["parse", "main"], ["main", "start"]]);
    assert_eq!(frames.iter().filter(|frame| matches!(frame, OwnedBody::Jitmap(_))).count(), 3);
    let out = ["queue", "out", ""].map(|text| text.as_bytes().to_vec());
    assert!(frames.contains(&OwnedBody::Definitions(vec![(2, out, CounterValue::Int(0))])));
    assert!(frames.contains(&OwnedBody::Values(vec![(CounterId(1), 10.into())])));
    assert!(frames.contains(&OwnedBody::Values(vec![(CounterId(2), 20.into())])));
}

#[test]
fn late_32_bit_and_lost_jitmap_names_are_kept_apart() {
    let mut other = RawCapture::new(true, "2020-01-01T00:00:00Z", [3, 500], 0);
    let stack = [U64(0xE000_0001), U64(0xE000_4000), U64(0xE000_0000_0000_0002)];
    let sample: Vec<_> = [U16(3), U16(0), U32(7)].into_iter().chain(stack).collect();
    other.frame(2, 5, &sample).frame(7, 6, &[U32(1), U64(0xE000_0001), Raw(b"late\0")]);
    let mut joined = capture(["parse", "main"], "in", 10);
    joined.append(&mut other.reader()).unwrap();
    let mut reader = joined.reader().unwrap();
    assert_eq!(named_stacks(&bodies(&mut reader))[1], ["late", "0xe0004000", "[unknown]"]);
    assert_eq!((reader.header().start, reader.header().end), (Some(Nanos(3)), Some(Nanos(500))));
}

#[test]
fn frames_can_be_changed_or_left_out() {
    let mut joined = Writer::in_memory();
    let mut other = capture(["a", "b"], "c", 1);
    let only_samples = |frame: &mut syscap_format::Frame<'_>| {
        frame.stamp.pid = Pid(99);
        matches!(frame.body, Body::Sample { .. })
    };
    joined.append_with(&mut other.reader().unwrap(), only_samples).unwrap();
    let mut frames = read_all(&mut joined.reader().unwrap());
    frames.retain(|(_, body)| !matches!(body, OwnedBody::Jitmap(_)));
    assert!(matches!(frames[..], [(stamp, OwnedBody::Sample(..))] if stamp.pid == Pid(99)));
}
