//! Reads and decompresses a file on a second thread, while the first one decodes it.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;

/// Each chunk may cost a wakeup of the other thread, so chunks are large.
const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS: usize = 4;

pub struct ReadAhead {
    filled: Receiver<io::Result<Vec<u8>>>,
    emptied: Sender<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl ReadAhead {
    /// The scope ends only when a read of `source` returns, so that must not be a pipe.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        mut source: impl Read + Send + 'scope,
    ) -> io::Result<Self> {
        let (emptied, empty) = mpsc::channel();
        let (fill, filled) = mpsc::channel();
        let read_all = move || {
            for mut chunk in std::iter::repeat_n(Vec::new(), CHUNKS).chain(empty) {
                chunk.resize(CHUNK_BYTES, 0);
                let result = source.read(&mut chunk);
                let is_last = !matches!(result, Ok(1..));
                chunk.truncate(*result.as_ref().unwrap_or(&0));
                if fill.send(result.map(|_| chunk)).is_err() || is_last {
                    break;
                }
            }
        };
        std::thread::Builder::new()
            .name("syscap-read".into())
            .stack_size(256 << 10)
            .spawn_scoped(scope, read_all)?;
        Ok(Self { filled, emptied, current: io::Cursor::default() })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let Ok(next) = self.filled.recv() else { return Ok(0) };
            let used = std::mem::replace(&mut self.current, io::Cursor::new(next?));
            // The thread has ended if it has reached the end of the file.
            let _ = self.emptied.send(used.into_inner());
        }
        self.current.read(buffer)
    }
}
