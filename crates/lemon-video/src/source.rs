//! The file as FFmpeg reads it. Going through Rust means that any path works, and that FFmpeg
//! never sees a name it could take for an address.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Source {
    file: Arc<File>,
    pub length: u64,
    position: u64,
    hollow: Arc<AtomicBool>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(Error::Unreadable("not a file".into()));
        }
        if metadata.len() == 0 {
            return Err(Error::Unreadable("the file is empty".into()));
        }
        let file = Arc::new(File::open(path)?);
        Ok(Self { file, length: metadata.len(), position: 0, hollow: Arc::default() })
    }

    /// The same open file, to be read from its start.
    pub fn again(&self) -> Self {
        Self { position: 0, hollow: Arc::default(), ..self.clone() }
    }

    /// From now on, reads by this source and its clones give junk without touching the file.
    /// That lets FFmpeg list an MP4's packets from its tables alone.
    pub fn hollow_out(&self) {
        self.hollow.store(true, Ordering::Relaxed);
    }

    pub fn bytes_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, position).map(|()| bytes)
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.length.saturating_sub(self.position)).unwrap_or(usize::MAX);
        let wanted = buffer.len().min(left);
        let count = if self.hollow.load(Ordering::Relaxed) {
            wanted
        } else {
            self.file.read_at(&mut buffer[..wanted], self.position)?
        };
        if count == 0 && wanted > 0 {
            return Err(io::Error::other("the file shrank while it was being read"));
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Source {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
