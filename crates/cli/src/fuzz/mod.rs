//! The fuzzers, which `scripts/fuzz` runs. Each takes any bytes, and must neither panic nor hang.

mod unwinder;

use std::fs::File;
use std::io::{self, Seek, Write};

use clap::ValueEnum;
use syscap_format::{Nanos, Pid, Stamp, Tid, Writer};

use crate::capture::{self, Compression, Input, extension, heap, names, totals, varint, waits};
use crate::export::{Format, parquet};
use crate::profile::{Filter, Profile, Selection};
use crate::report::{self, Screen, Sort, View};
use crate::{import, record};

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(&std::env::var("FUZZER").unwrap(), bytes));

fn run(fuzzer: &str, bytes: &[u8]) {
    match fuzzer {
        // What a file is taken for follows from its start, and so from the seeds.
        "captures" | "profile-bin" | "folded" => read(holding(bytes), bytes.len()),
        "extensions" => read(with_extension(bytes), bytes.len()),
        "rings" => read(record::fuzz::ring(bytes, holding(&[])), bytes.len()),
        "perf-maps" => record::fuzz::generated_code(bytes),
        "unwinder" => unwinder::run(bytes),
        _ => panic!("there is no fuzzer {fuzzer}"),
    }
}

fn holding(bytes: &[u8]) -> File {
    let mut file =
        File::from(rustix::fs::memfd_create("fuzz", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

/// A capture with an embedded file, which the first byte chooses. It is compressed here, since no
/// mutation would get past a checksum.
fn with_extension(bytes: &[u8]) -> File {
    let (&kind, bytes) = bytes.split_first().unwrap_or((&0, &[]));
    let path = [names::FILE, waits::FILE, totals::FILE, heap::FILE][usize::from(kind % 4)];
    let mut packed = Vec::new();
    if path == heap::FILE {
        packed.extend([1, kind >> 7]);
        for part in
            bytes.splitn(2, |&byte| byte == 0xFE).map(|it| Compression::Zstd.compress(it).unwrap())
        {
            varint::put(&mut packed, part.len() as u64);
            packed.extend(part);
        }
    }
    let (mut file, stamp) = (holding(&[]), Stamp::new(Nanos(1), Pid(1)).on_cpu(0));
    let mut writer = Writer::from_file(file.try_clone().unwrap()).unwrap();
    let how = extension::Recording {
        period: 1_000_000,
        is_cpu_time: true,
        waits: path == waits::FILE,
        heap_interval: (path == heap::FILE).then_some(0),
        ..Default::default()
    };
    how.write(&mut writer, stamp).unwrap();
    writer.map(stamp, 0..8192, 0, 7, "/app", Some("9f2c")).unwrap();
    writer.sample(stamp, Tid(1), &[4511, 4621]).unwrap();
    capture::embed(&mut writer, stamp, path, if packed.is_empty() { bytes } else { &packed })
        .unwrap();
    writer.timestamp(Stamp::new(Nanos(1 << 30), Pid::NONE)).unwrap();
    drop(writer);
    file.rewind().unwrap();
    file
}

/// Shows a file in one of the views and one of the formats, which `choice` picks.
fn read(file: File, choice: usize) {
    let options = import::Options { executable: None, event: None };
    let Ok(input) = import::as_capture(Input::from_file(file, "input".into()), &options) else {
        return;
    };
    let Ok(profile) = Profile::load(&input, &Default::default()) else { return };
    let (filter, out) = (Filter::default(), &mut io::sink());
    let Ok(first) = Selection::new(&profile, None, &filter) else { return };
    let all = first.by_metric();
    let selection = &all[choice / 11 % all.len()];
    let views = View::value_variants();
    let view = Some(views[choice / 8 % views.len()]).filter(|&it| it != View::Waits);
    let view = view.unwrap_or(View::suiting(selection.metric));
    let options = report::Options { view, sort: Sort::Own, limit: None, min_percent: None };
    report::print(out, selection, &options, Screen { width: 80, height: 24 }).unwrap();
    report::to_json(selection, &options);
    report::details(&profile.facts);
    let formats = Format::value_variants();
    // An error is a fair answer.
    let _ = match formats[choice / 7 % formats.len()] {
        Format::Parquet => parquet::Rows::of(selection, true)
            .and_then(|rows| parquet::Table::new(io::sink())?.add(&rows)),
        Format::Sysprof => input.rewind().map_err(Into::into).and_then(|()| {
            let _ = heap::expand(&input, &mut Writer::in_memory(), true);
            input.rewind()?;
            capture::merge([Ok(input)].into_iter(), &mut Writer::in_memory()).map(drop)
        }),
        format => format.write(out, selection),
    };
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    #[test]
    fn the_seeds_and_all_that_fuzzing_has_found_pass() {
        let lines = include_str!("inputs.txt").lines().filter(|line| !line.starts_with('#'));
        for (fuzzer, input) in lines.filter_map(|line| line.split_once(' ')) {
            super::run(fuzzer, &BASE64_STANDARD.decode(input).unwrap());
        }
    }
}
