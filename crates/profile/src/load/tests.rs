//! Checks that a profile does not depend on whether its events went through a file.

use std::io::Seek;
use std::sync::Arc;

use anyhow::Result;
use syscap_capture::metadata::{PartStart, Program, RecordingInfo, ThreadName, Unsampled};
use syscap_capture::symbols::{ModuleId, SourceFrame, SymbolBatch, SymbolEntry, SymbolInfo};
use syscap_capture::waits::{Cause, WaitBatch, WaitRecord, WaitStack, Waker};
use syscap_capture::{
    Encoder, Event, FileSummary, Frame, Input, MappedCode, NodeId, SampleOrigin, Sink, Stack,
    StackBuf, emit_metadata,
};
use syscap_format::{
    Counter, CounterId, CounterValue, Header, Nanos, Pid, Severity, Stamp, Tid, Writer,
};
use syscap_symbols::SymbolDirs;

use super::ProfileBuilder;
use crate::model::Profile;

const PARENT: Pid = Pid(10);
const CHILD: Pid = Pid(20);

fn at(time: i64, pid: Pid) -> Stamp {
    Stamp::new(Nanos(time), pid)
}

fn build_directly(emit: fn(&mut dyn Sink) -> Result<()>) -> Result<Profile> {
    let mut builder = ProfileBuilder::default();
    emit(&mut builder)?;
    builder.finish(FileSummary::default(), &SymbolDirs::default())
}

fn build_through_file(emit: fn(&mut dyn Sink) -> Result<()>) -> Result<Profile> {
    let mut file = tempfile::tempfile()?;
    let mut encoder = Encoder::new(Writer::from_file(file.try_clone()?)?);
    emit(&mut encoder)?;
    encoder.flush()?;
    drop(encoder);
    file.rewind()?;
    Profile::load(&Input::from_file(file, "test".into()), &SymbolDirs::default())
}

fn encoded_mark() -> Result<Vec<u8>> {
    let mut writer = Writer::in_memory();
    let header_len = writer.to_bytes()?.len();
    writer.mark(at(42, PARENT), Nanos(5), "ui", "paint", "encoded")?;
    let bytes = writer.to_bytes()?;
    assert!(bytes.starts_with(&Header::MAGIC));
    Ok(bytes[header_len..].to_vec())
}

fn emit_recording(sink: &mut dyn Sink) -> Result<()> {
    let recording =
        RecordingInfo { period: 1_000_000, is_cpu_time: true, waits: true, ..Default::default() };
    emit_metadata(sink, at(1, Pid::NONE), recording)?;
    emit_metadata(sink, at(2, PARENT), Program { name: "app".into(), exec: true, parent: None })?;
    sink.emit(at(2, PARENT), Event::CommandLine(b"app --fast"))?;
    emit_metadata(
        sink,
        at(3, PARENT),
        ThreadName { is_renamed: false, tid: 11, name: "worker".into() },
    )?;

    let tid = Tid(11);
    let script = Frame::from_name("draw (/ui.js:3:13)");
    let frames =
        [Frame::kernel(0xFFFF_FFFF_8100_0000), Frame::user(0x1010), script, Frame::truncated()];
    let stack = Stack::Frames(&frames);
    sink.emit(at(10, PARENT), Event::Sample { tid, origin: SampleOrigin::Sampler, stack })?;
    sink.emit(at(11, PARENT), Event::Sample { tid, origin: SampleOrigin::Program, stack })?;
    sink.emit(at(12, PARENT), Event::Allocation { tid, address: 64, size: 32, stack })?;
    sink.emit(at(20, PARENT), Event::Fork { child: CHILD })?;
    let stack = Stack::Words(&[0x1010, 0x1021]);
    sink.emit(
        at(21, CHILD),
        Event::Sample { tid: CHILD.into(), origin: SampleOrigin::Sampler, stack },
    )?;
    emit_metadata(sink, at(22, CHILD), Unsampled { tid: CHILD.0, micros: 7, is_exit: true })?;
    sink.emit(at(23, CHILD), Event::Exit)?;

    // This mapping comes after the samples that it affects.
    let code = MappedCode {
        addresses: 0x1000..0x2000,
        offset: 0,
        inode: 1,
        path: b"/app",
        build_id: Some("ab"),
    };
    sink.emit(at(4, PARENT), Event::Map(code))?;

    let tid = Some(tid);
    let mark = Event::Mark { tid, duration: Nanos(3), group: b"ui", name: b"layout", message: b"" };
    sink.emit(at(40, PARENT), mark)?;
    sink.emit(at(0, PARENT), Event::EncodedMark { tid, bytes: &encoded_mark()? })?;
    let log = Event::Log { tid: None, severity: Severity::INFO, domain: b"app", message: b"hello" };
    sink.emit(at(43, PARENT), log)?;
    let counter = Counter::new(CounterId(9), "app", "queue", CounterValue::Int(0));
    sink.emit(at(44, PARENT), Event::CounterDefinitions(&[counter]))?;
    sink.emit(
        at(45, PARENT),
        Event::CounterValues(&[(CounterId(9), CounterValue::Int(6).into())]),
    )?;

    let stack = WaitStack {
        user: StackBuf::Frames(frames[1..].to_vec()),
        kernel: vec!["futex_wait".into()],
        call: None,
    };
    let wait = WaitRecord {
        tid: Tid(11),
        start: Nanos(30),
        nanos: 8,
        count: 1,
        cause: Cause::Lock,
        stack: Some(0),
        waker: Some(0),
    };
    let waits = WaitBatch {
        stacks: vec![Arc::new(stack)],
        wakers: vec![Waker { name: "app".into(), tid: None }],
        waits: vec![wait],
        ..WaitBatch::default()
    };
    sink.emit(at(50, PARENT), Event::Waits(&waits))?;
    emit_symbol(sink, 0)
}

fn emit_symbol(sink: &mut dyn Sink, parts_back: usize) -> Result<()> {
    let symbol = SymbolInfo { start: 0, frames: vec![SourceFrame::named("work")] };
    let entry = SymbolEntry { module: ModuleId::BuildId("ab".into()), offset: 0x10, symbol };
    sink.emit(at(60, Pid::NONE), Event::Symbols(&SymbolBatch::new(vec![entry], parts_back)))
}

fn function_names(profile: &Profile, stack: NodeId) -> Vec<&str> {
    profile
        .stacks
        .ancestry(stack)
        .map(|(_, location)| &*profile.code.function_at(location).name)
        .collect()
}

/// Lists all the contents of a profile, with their ids.
fn describe(profile: &Profile) -> Vec<String> {
    let Profile { info, code, events, .. } = profile;
    let mut lines = vec![format!(
        "{:?}",
        (info.time_range, info.parts.len(), info.program_samples, &info.warnings)
    )];
    for (node, parent, id) in profile.stacks.iter() {
        lines.push(format!("{:?}", (node, parent, id, code.location(id), code.function_at(id))));
    }
    for process in &profile.processes {
        let names = (&process.name, &process.command_line);
        lines.push(format!(
            "{:?}",
            (process.pid, process.parent, names, process.start, process.end)
        ));
    }
    for thread in &profile.threads {
        lines.push(format!("{:?}", (thread.process, thread.tid, &thread.name, &thread.program)));
    }
    for sample in &profile.samples {
        let value = (sample.micros, sample.count, sample.kind as u8);
        lines.push(format!("{:?}", (sample.time, sample.thread, sample.stack, value)));
    }
    for wait in &profile.waits {
        lines.push(format!("{:?}", (&wait.span, wait.thread, wait.stack, wait.cause, wait.waker)));
    }
    for (site, usage) in profile.heap.sites.iter().zip(&profile.heap.summary.sites) {
        lines.push(format!("{:?}", (site.thread, site.stack, usage.allocated, usage.leaked)));
    }
    for mark in &events.marks {
        let sender = events.senders[mark.sender as usize];
        let kind = &events.mark_kinds[mark.kind as usize];
        lines.push(format!(
            "{:?}",
            (mark.span(), sender.pid, sender.tid, kind, events.message(mark))
        ));
    }
    for log in &events.logs {
        lines.push(format!("{:?}", (log.time, log.sender.tid, &log.domain, &log.message)));
    }
    for counter in &events.counters {
        lines.push(format!("{:?}", (&counter.name, counter.floats().collect::<Vec<_>>())));
    }
    lines
}

#[test]
fn the_same_events_give_the_same_profile_directly_and_through_a_file() -> Result<()> {
    let profile = build_directly(emit_recording)?;
    assert_eq!(describe(&profile), describe(&build_through_file(emit_recording)?));

    assert_eq!(
        function_names(&profile, profile.samples[0].stack)[1..],
        ["work", "draw", "[truncated]"]
    );
    assert_eq!(function_names(&profile, profile.samples[2].stack), ["work", "app+0x20"]);
    assert_eq!(
        function_names(&profile, profile.waits[0].stack),
        ["[lock]", "futex_wait", "work", "draw", "[truncated]"]
    );
    assert_eq!(profile.events.message(&profile.events.marks[1]), "encoded");
    assert_eq!(profile.heap.summary.sites[0].leaked, 32);
    Ok(())
}

#[test]
fn a_part_without_data_gets_no_number() -> Result<()> {
    let profile = build_directly(|sink| {
        emit_metadata(sink, at(1, Pid::NONE), PartStart::default())?;
        sink.emit(at(1, Pid::NONE), Event::Timestamp)?;
        emit_metadata(sink, at(2, Pid::NONE), PartStart::default())?;
        sink.emit(at(2, PARENT), Event::Unsupported)?;
        emit_metadata(sink, at(3, Pid::NONE), PartStart::default())?;
        emit_symbol(sink, 2)
    })?;
    assert_eq!(profile.info.parts.len(), 1);
    assert!(profile.info.warnings[0].contains("damaged"));
    Ok(())
}
