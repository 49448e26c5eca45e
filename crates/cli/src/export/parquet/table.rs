//! One Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::{Row, Rows};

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

    pub fn add(&mut self, capture: &Rows<'_>) -> Result<()> {
        self.add_some(capture, &capture.all)
    }

    pub(super) fn add_some(&mut self, capture: &Rows<'_>, rows: &[Row]) -> Result<()> {
        let (profile, stacks) = (capture.selection.profile, &capture.selection.stacks);
        let thread = |row: &Row| profile.thread(row.thread);
        let mut names = foldhash::HashMap::default();
        for rows in rows.chunks(ROWS_PER_GROUP) {
            let mut group = Group { writer: self.0.next_row_group()?, rows };
            group.values::<Int64Type>(|row| row.second * 1_000_000)?;
            group.values::<ByteArrayType>(|_| capture.host.into())?;
            group.lists(|_| capture.labels.keys().map(|&key| key.into()).collect())?;
            group.lists(|_| capture.labels.values().map(|&value| value.into()).collect())?;
            group.values::<Int32Type>(|row| profile.process(thread(row).process).pid.0)?;
            group.values::<ByteArrayType>(|row| (*thread(row).program).into())?;
            group.values::<Int32Type>(|row| thread(row).tid.0)?;
            group.values::<ByteArrayType>(|row| (*thread(row).name).into())?;
            group.values::<ByteArrayType>(|row| row.metric.name().into())?;
            group.values::<Int64Type>(|row| row.value)?;
            group.lists(|row| {
                let functions =
                    stacks.ancestry(row.stack).map(|(_, it)| profile.code.location(it).function);
                let name = |id| {
                    names
                        .entry(id)
                        .or_insert_with(|| ByteArray::from(&*profile.code.function(id).name))
                        .clone()
                };
                let mut stack: Vec<_> = functions.map(name).collect();
                stack.reverse();
                stack
            })?;
            group.writer.close()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.0.close().map(drop)?)
    }
}

/// Writes the columns of some rows, in the schema's order.
struct Group<'a, W: Write + Send> {
    writer: SerializedRowGroupWriter<'a, W>,
    rows: &'a [Row],
}

impl<W: Write + Send> Group<'_, W> {
    fn values<T: DataType>(&mut self, value: impl Fn(&Row) -> T::T) -> Result<()> {
        let mut column = self.writer.next_column()?.context("the schema has too few columns")?;
        column.typed::<T>().write_batch(
            &self.rows.iter().map(value).collect::<Vec<_>>(),
            None,
            None,
        )?;
        Ok(column.close()?)
    }

    fn lists(&mut self, mut list: impl FnMut(&Row) -> Vec<ByteArray>) -> Result<()> {
        let mut column = self.writer.next_column()?.context("the schema has too few columns")?;
        for items in self.rows.iter().map(&mut list) {
            // An empty list takes one level too, which says that no item is there.
            let is_there = vec![i16::from(!items.is_empty()); items.len().max(1)];
            let goes_on: Vec<i16> = (0..is_there.len()).map(|index| (index > 0).into()).collect();
            column.typed::<ByteArrayType>().write_batch(&items, Some(&is_there), Some(&goes_on))?;
        }
        Ok(column.close()?)
    }
}
