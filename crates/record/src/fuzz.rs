//! Entry points for fuzzing, which give the recorder arbitrary bytes in place of a program's output.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use syscap_base::clock::now;
use syscap_capture::Encoder;
use syscap_capture::metadata::RecordingInfo;
use syscap_format::{Pid, Reader, Stamp, Writer};
use syscap_rt::ring::Header;
use syscap_symbols::jit::JitCode;

use crate::client_rings::ring::ClientRing;
use crate::context::{SourceContext, global_stamp};
use crate::source::Source;
use crate::sources;
use crate::sources::{AgentRole, SignalSource};

/// An id that no process has.
const PID: Pid = Pid(i32::MAX - 1);

/// Records `bytes` as a program's ring, and checks that the capture in `file` is undamaged. The
/// first byte chooses the kind of client.
pub fn ring(bytes: &[u8], mut file: File) -> File {
    let (&kind, body) = bytes.split_first().unwrap_or((&0, &[]));
    let protocol = [0, Header::SYSCAP, Header::SAMPLER, Header::SELF_PROFILER, Header::HEAP]
        [usize::from(kind % 5)];
    let (ring, client_fd) = ClientRing::create(usize::MAX).unwrap();
    let client_file = File::from(client_fd);
    client_file.write_all_at(body, rustix::param::page_size() as u64).unwrap();
    ring.header().protocol.store(protocol, Relaxed);
    ring.header().tid.store(PID.0 as u32, Relaxed);
    ring.header().tail.store(body.len().next_multiple_of(8) as u32, Relaxed);

    let heap_interval = (protocol == Header::HEAP).then_some(u64::from(kind & 128) << 10);
    let info =
        RecordingInfo { period: 1_000_000, is_cpu_time: true, heap_interval, ..Default::default() };
    let encoder = Encoder::new(Writer::from_file(file.try_clone().unwrap()).unwrap());
    let mut encoding_context = SourceContext::new(encoder, info.period).unwrap();
    let context = encoding_context.as_dyn();
    context.emit_metadata(global_stamp(), info).unwrap();
    context.update_processes().exec(Stamp::new(now(), PID), "app".into()).unwrap();
    let mut listener =
        sources::listen_for_clients(SignalSource::new(AgentRole::Sampler, None), heap_interval)
            .unwrap();
    listener.route(ring, (protocol != 0).then_some(PID));
    listener.drain(context).unwrap();
    listener.finish(context).unwrap();
    context.end_segment(global_stamp()).unwrap();
    context.finish(global_stamp(), || true).unwrap();
    encoding_context.sink_mut().flush().unwrap();

    file.rewind().unwrap();
    let mut reader = Reader::new(&file).unwrap();
    while reader.next_frame().unwrap().is_some() {}
    assert!(reader.damage().is_none() && reader.skipped() == 0);
    file.rewind().unwrap();
    file
}

/// Reads `bytes` both as a perf map and as a jitdump.
pub fn jit_code(bytes: &[u8]) {
    let pid = Pid(std::process::id() as i32);
    let folder = tempfile::tempdir().unwrap();
    let map = tempfile::TempPath::try_from_path(format!("/tmp/perf-{pid}.map")).unwrap();
    let dump = folder.path().join("jit-1.dump");
    fs::write(&map, bytes).unwrap();
    fs::write(&dump, bytes).unwrap();
    let mut code = JitCode::default();
    code.notice_map(dump.as_os_str().as_bytes());
    code.catch_up(pid, 0, true);
    let ranges: Vec<_> = code.functions.iter().map(|function| &function.addresses).collect();
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
}
