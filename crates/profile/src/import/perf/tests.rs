//! Checks that damage to any field of a `perf.data` file gives an error or a warning, and no panic.

use std::io::{Seek, Write};

use anyhow::Result;
use syscap_capture::{FileSummary, Input};
use syscap_symbols::SymbolDirs;

use crate::load::ProfileBuilder;
use crate::model::Profile;

const EVENT_DESC: u64 = 12;
const CMDLINE: u64 = 11;

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn pair(low: u64, high: u64) -> u64 {
    high << 32 | low
}

fn record(kind: u64, misc: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[pair(kind, (8 + body.len() as u64) << 16 | misc)]), body].concat()
}

/// A `cpu-clock` event whose samples have an address, a thread, a time and a call chain.
fn attribute() -> Vec<u8> {
    words(&[pair(1, 64), 0, 1_000_000, 0b10_0111, 0, 0, 0, 0])
}

fn event_description() -> Vec<u8> {
    [&words(&[pair(1, 64)])[..], &attribute(), &words(&[pair(1, 8)]), b"clock\0\0\0", &words(&[5])]
        .concat()
}

/// A mapping with a build id, a sample, and a hardware trace.
fn records() -> Vec<u8> {
    let mapping =
        words(&[pair(7, 7), 0x1000, 0x1000, 0, pair(20, 1), 2, 3, pair(5, 0), u64::from(b'x')]);
    let sample = words(&[0x1010, pair(7, 7), 100, 2, 0x1010, 0x1020]);
    let trace = words(&[8, 0, 0, 0, 0]);
    [record(10, 1 << 14 | 2, &mapping), record(9, 2, &sample), record(71, 0, &trace), words(&[0])]
        .concat()
}

fn file(features: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let records = records();
    let bits = features.iter().map(|(number, _)| 1 << number).sum();
    let header = words(&[104, 80, 104, 80, 184, records.len() as u64, 0, 0, bits, 0, 0, 0]);
    let mut bytes = [&b"PERFILE2"[..], &header, &attribute(), &words(&[0, 0]), &records].concat();
    let mut offset = (bytes.len() + 16 * features.len()) as u64;
    for (_, section) in features {
        bytes.extend(words(&[offset, section.len() as u64]));
        offset += section.len() as u64;
    }
    bytes.extend(features.iter().flat_map(|(_, section)| section));
    bytes
}

fn pipe() -> Vec<u8> {
    let attribute = record(64, 0, &[attribute(), words(&[5])].concat());
    let feature = record(80, 0, &[words(&[EVENT_DESC]), event_description()].concat());
    [&b"PERFILE2"[..], &words(&[16]), &attribute, &feature, &records()].concat()
}

fn import(bytes: &[u8]) -> Result<Profile> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    let mut builder = ProfileBuilder::default();
    super::import(&Input::from_file(file, "perf.data".into()), &Default::default(), &mut builder)?;
    builder.finish(FileSummary::default(), &SymbolDirs::default())
}

#[test]
fn damage_never_causes_a_panic() {
    let command_line = [&words(&[pair(1, 8)])[..], b"perf\0\0\0\0"].concat();
    let with_features = file(&[(CMDLINE, command_line), (EVENT_DESC, event_description())]);
    for intact in [with_features, file(&[]), pipe()] {
        let profile = import(&intact).unwrap();
        assert_eq!(profile.samples.len(), 1);
        assert!(profile.info.warnings.is_empty(), "{:?}", profile.info.warnings);

        for offset in (8..intact.len()).step_by(4) {
            for value in [0, 1, 88, 0x7FFF_FFFF, u32::MAX] {
                let mut damaged = intact.clone();
                damaged[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(value));
                let _ = import(&damaged);
            }
            let _ = import(&intact[..offset]);
        }
    }
}
