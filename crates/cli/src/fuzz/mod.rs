//! The fuzzers, which `scripts/fuzz` runs. Each must accept any bytes without a panic or a hang.

mod unwinder;

use std::fs::File;
use std::io::{self, Seek, Write};

use strum::VariantArray;
use syscap_base::varint;
use syscap_capture::{Compression, Input, heap, metadata, symbols, totals, waits};
use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};
use syscap_profile::{Filter, Profile, Selection, import};
use syscap_views::Format;
use syscap_views::export::parquet;
use syscap_views::shared::details;
use syscap_views::text::{self, Sort, TerminalSize, View};

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&std::env::var("FUZZER").unwrap(), bytes));

fn run(fuzzer: &str, bytes: &[u8]) {
    match fuzzer {
        // The format is detected from the first bytes, so these fuzzers differ only in their seeds.
        "captures" | "profile-bin" | "folded" | "perf-script" | "cpuprofile" | "speedscope"
        | "firefox" => load_and_render(memory_file(bytes), bytes.len()),
        "extensions" => load_and_render(capture_with_extension(bytes), bytes.len()),
        "rings" => load_and_render(syscap_record::fuzz::ring(bytes, memory_file(&[])), bytes.len()),
        "perf-maps" => syscap_record::fuzz::jit_code(bytes),
        "unwinder" => unwinder::run(bytes),
        _ => panic!("there is no fuzzer {fuzzer}"),
    }
}

fn memory_file(bytes: &[u8]) -> File {
    let mut file =
        File::from(rustix::fs::memfd_create("fuzz", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

/// Builds a capture that embeds `bytes` as the extension file that their first byte selects. Heap
/// data is compressed here, because no mutation of compressed data would pass its checksum.
fn capture_with_extension(bytes: &[u8]) -> File {
    let (&kind, bytes) = bytes.split_first().unwrap_or((&0, &[]));
    let path = [symbols::FILE, waits::FILE, totals::FILE, heap::FILE][usize::from(kind % 4)];
    let mut heap_chunk = Vec::new();
    if path == heap::FILE {
        heap_chunk.extend([1, kind >> 7]);
        for section in bytes.splitn(2, |&byte| byte == 0xFE) {
            let compressed = Compression::Zstd.compress(section).unwrap();
            varint::put(&mut heap_chunk, compressed.len() as u64);
            heap_chunk.extend(compressed);
        }
    }
    let mut file = memory_file(&[]);
    let stamp = Stamp::new(Nanos(1), Pid(1)).on_cpu(0);
    let mut writer = Writer::from_file(file.try_clone().unwrap()).unwrap();
    let recording = metadata::RecordingInfo {
        period: 1_000_000,
        is_cpu_time: true,
        waits: path == waits::FILE,
        heap_interval: (path == heap::FILE).then_some(0),
        ..Default::default()
    };
    recording.write(&mut writer, stamp).unwrap();
    writer.map(stamp, 0..8192, 0, 7, "/app", Some("9f2c")).unwrap();
    writer.sample(stamp, Tid(1), &[4511, 4621]).unwrap();
    syscap_capture::embed(
        &mut writer,
        stamp,
        path,
        if heap_chunk.is_empty() { bytes } else { &heap_chunk },
    )
    .unwrap();
    writer.timestamp(Stamp::new(Nanos(1 << 30), Pid::NONE)).unwrap();
    drop(writer);
    file.rewind().unwrap();
    file
}

/// Loads a file, and renders it in the view and the export format that `choice` selects.
fn load_and_render(file: File, choice: usize) {
    let options = import::Options::default();
    let Ok(input) = import::as_capture(Input::from_file(file, "input".into()), &options) else {
        return;
    };
    let Ok(profile) = Profile::load(&input, &Default::default()) else { return };
    let filter = Filter::default();
    let out = &mut io::sink();
    let Ok(default_selection) = Selection::new(&profile, None, &filter) else { return };
    let selections = default_selection.by_metric();
    let selection = &selections[choice / 11 % selections.len()];
    let views = View::VARIANTS;
    let view = Some(views[choice / 8 % views.len()]).filter(|&view| view != View::Waits);
    let view = view.unwrap_or(View::default_for(selection.metric));
    let options = text::Options {
        view,
        sort: Sort::SelfValue,
        limit: None,
        min_percent: None,
        group_by: None,
    };
    text::print(out, selection, &options, TerminalSize { width: 80, height: 24 }).unwrap();
    text::to_json(selection, &options);
    details::details(&profile.info);
    let formats = Format::VARIANTS;
    // An export may return an error. Only a panic or a hang is a bug.
    let _ = match formats[choice / 7 % formats.len()] {
        Format::Parquet => parquet::CaptureRows::new(selection, true)
            .and_then(|rows| parquet::Table::new(io::sink())?.add(&rows)),
        Format::Sysprof => input.rewind().map_err(Into::into).and_then(|()| {
            let _ = heap::expand(&input, &mut Writer::in_memory(), true);
            input.rewind()?;
            syscap_capture::merge([Ok(input)].into_iter(), &mut Writer::in_memory()).map(drop)
        }),
        format => format.write(out, selection),
    };
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    #[test]
    fn seeds_and_regression_inputs_pass() {
        let lines = include_str!("inputs.txt").lines().filter(|line| !line.starts_with('#'));
        for (fuzzer, input) in lines.filter_map(|line| line.split_once(' ')) {
            super::run(fuzzer, &BASE64_STANDARD.decode(input).unwrap());
        }
    }
}
