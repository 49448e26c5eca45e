//! Writes the whole recording to one capture.

use std::path::Path;

use anyhow::Result;
use syscap_capture::Output;
use syscap_format::Writer;

use super::OutputTarget;

pub struct SingleFile {
    output: Output,
    /// Whether an existing file of the same name is kept as a backup.
    keeps_backup: bool,
}

impl SingleFile {
    pub fn start(path: &Path, keeps_backup: bool) -> Result<(Self, Writer)> {
        let (output, writer) = Output::create(path)?;
        Ok((Self { output, keeps_backup }, writer))
    }
}

impl OutputTarget for SingleFile {
    fn publish(&mut self) -> Result<()> {
        self.output.publish(self.keeps_backup)
    }

    fn size(&self) -> u64 {
        self.output.size()
    }

    fn describe_saved_data(&self) -> String {
        let path = self.output.path.display();
        if self.output.is_on_disk() {
            format!("{path} has what was recorded until then")
        } else {
            format!("what was recorded until then was sent to {path}")
        }
    }

    fn finish(self: Box<Self>) -> Result<Option<Output>> {
        Ok(Some(self.output))
    }
}
