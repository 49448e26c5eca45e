//! Encodes rows as one Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use syscap_profile::{CodeTable, LocationId};

use super::{CaptureRows, Row};
use crate::export::stack::map_frames;

const SCHEMA: &str = "message profile {
    required int64 time (TIMESTAMP(MICROS,true));
    required binary host (STRING);
    required group labels (MAP) {
        repeated group key_value { required binary key (STRING); required binary value (STRING); }
    }
    required int32 pid;
    required binary process (STRING);
    required int32 tid;
    required binary thread (STRING);
    required binary metric (STRING);
    required int64 value;
    required group stack (LIST) { repeated group list { required binary element (STRING); } }
    required group sources (LIST) { repeated group list { required binary element (STRING); } }
}";
const ROWS_PER_GROUP: usize = 1 << 17;

pub struct Table<W: Write + Send>(SerializedFileWriter<W>);

impl<W: Write + Send> Table<W> {
    pub fn new(out: W) -> Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self(SerializedFileWriter::new(
            out,
            Arc::new(parse_message_type(SCHEMA)?),
            Arc::new(properties),
        )?))
    }

    pub fn add(&mut self, capture: &CaptureRows<'_>) -> Result<()> {
        self.add_rows(capture, &capture.rows)
    }

    pub(super) fn add_rows(&mut self, capture: &CaptureRows<'_>, rows: &[Row]) -> Result<()> {
        let profile = capture.selection.profile;
        let thread = |row: &Row| profile.thread(row.thread);
        let mut names = foldhash::HashMap::default();
        let mut sources = foldhash::HashMap::default();
        for rows in rows.chunks(ROWS_PER_GROUP) {
            let mut group = RowGroup { writer: self.0.next_row_group()?, rows };
            group.write_values::<Int64Type>(|row| row.second * 1_000_000)?;
            group.write_values::<ByteArrayType>(|_| capture.host.into())?;
            group.write_lists(|_| capture.labels.keys().map(|&key| key.into()).collect())?;
            group.write_lists(|_| capture.labels.values().map(|&value| value.into()).collect())?;
            group.write_values::<Int32Type>(|row| profile.process(thread(row).process).pid.0)?;
            group.write_values::<ByteArrayType>(|row| (*thread(row).program).into())?;
            group.write_values::<Int32Type>(|row| thread(row).tid.0)?;
            group.write_values::<ByteArrayType>(|row| (*thread(row).name).into())?;
            group.write_values::<ByteArrayType>(|row| row.metric.name().into())?;
            group.write_values::<Int64Type>(|row| row.value)?;
            group.write_lists(|row| {
                map_frames(capture.selection, row.stack, |frame| {
                    let id = profile.code.location(frame).function;
                    let encode = || ByteArray::from(&*profile.code.function(id).name);
                    names.entry(id).or_insert_with(encode).clone()
                })
            })?;
            group.write_lists(|row| {
                if !profile.code.has_scripts() {
                    return Vec::new();
                }
                map_frames(capture.selection, row.stack, |frame| {
                    let encode = || ByteArray::from(&*script_source(&profile.code, frame));
                    sources.entry(frame).or_insert_with(encode).clone()
                })
            })?;
            group.writer.close()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.0.close().map(drop)?)
    }
}

/// The `path:line` of a script frame. It is empty for any other frame.
fn script_source(code: &CodeTable, frame: LocationId) -> String {
    match (&code.function_at(frame).script_file, code.location(frame).line) {
        (None, _) => String::new(),
        (Some(file), 0) => file.to_string(),
        (Some(file), line) => format!("{file}:{line}"),
    }
}

/// Writes the columns of one row group, in the schema's order.
struct RowGroup<'a, W: Write + Send> {
    writer: SerializedRowGroupWriter<'a, W>,
    rows: &'a [Row],
}

impl<W: Write + Send> RowGroup<'_, W> {
    fn write_values<T: DataType>(&mut self, value: impl Fn(&Row) -> T::T) -> Result<()> {
        let mut column = self.writer.next_column()?.context("the schema has too few columns")?;
        column.typed::<T>().write_batch(
            &self.rows.iter().map(value).collect::<Vec<_>>(),
            None,
            None,
        )?;
        Ok(column.close()?)
    }

    fn write_lists(&mut self, mut list: impl FnMut(&Row) -> Vec<ByteArray>) -> Result<()> {
        let mut column = self.writer.next_column()?.context("the schema has too few columns")?;
        for items in self.rows.iter().map(&mut list) {
            // An empty list still takes one entry, with the definition level 0.
            let definition_levels = vec![i16::from(!items.is_empty()); items.len().max(1)];
            let repetition_levels: Vec<i16> =
                (0..definition_levels.len()).map(|index| (index > 0).into()).collect();
            column.typed::<ByteArrayType>().write_batch(
                &items,
                Some(&definition_levels),
                Some(&repetition_levels),
            )?;
        }
        Ok(column.close()?)
    }
}
