//! Gives FFmpeg the bytes of a file.
//!
//! Going through Rust means that any path works, and that FFmpeg never sees a name which it could
//! take for a network address.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Result, VideoError};

/// Where a video lies: in the whole of a file, or in parts of one, as in DICOM.
#[derive(Clone, Debug)]
pub struct VideoFile {
    /// The file.
    pub path: PathBuf,
    /// The offset and the length of each part, in bytes. Joined in this order, they are the video.
    pub parts: Option<Vec<(u64, u64)>>,
}

/// A run of a video's bytes that lies in one place of its file.
struct Extent {
    /// Its first byte, counted in the video.
    start: u64,
    /// The byte after its last, counted in the video.
    end: u64,
    /// Its first byte, counted in the file.
    offset: u64,
}

/// An open video, with a read position that is independent of every clone's.
#[derive(Clone)]
pub(crate) struct SharedFile {
    file: Arc<File>,
    extents: Arc<[Extent]>,
    /// The number of bytes that the video had when it was opened.
    pub length: u64,
    position: u64,
    /// See [`Self::fake_further_reads`].
    fakes_reads: Arc<AtomicBool>,
}

impl SharedFile {
    /// Opens a video in a regular file. A part is cut off where the file ends.
    pub fn open(video: &VideoFile) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        let metadata = video.path.metadata()?;
        if !metadata.is_file() {
            return Err(VideoError::NotAFile);
        }
        let whole_file = [(0, metadata.len())];
        let mut extents = Vec::new();
        let mut length = 0;
        for &(offset, part_length) in video.parts.as_deref().unwrap_or(&whole_file) {
            let end = length + part_length.min(metadata.len().saturating_sub(offset));
            extents.push(Extent { start: length, end, offset });
            length = end;
        }
        if length == 0 {
            return Err(VideoError::EmptyFile);
        }
        let file = Arc::new(File::open(&video.path)?);
        Ok(Self { file, extents: extents.into(), length, position: 0, fakes_reads: Arc::default() })
    }

    /// Returns a reader of the same open file that begins at its start, and whose reads are real.
    pub fn rewound(&self) -> Self {
        Self { position: 0, fakes_reads: Arc::default(), ..self.clone() }
    }

    /// Makes [`Read::read`] on this reader and its clones succeed without touching the file.
    ///
    /// The bytes are then junk. That lets FFmpeg list an MP4's packets from its tables alone.
    pub fn fake_further_reads(&self) {
        self.fakes_reads.store(true, Ordering::Relaxed);
    }

    /// Returns exactly `length` real bytes from `position`, and leaves the read position as it is.
    pub fn bytes_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        Self { position, ..self.rewound() }.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads from the read position, at most to the end of the extent in which that lies.
    fn read_in_extent(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let number = self.extents.partition_point(|extent| extent.end <= self.position);
        let Some(extent) = self.extents.get(number) else { return Ok(0) };
        let count = (buffer.len() as u64).min(extent.end - self.position) as usize;
        self.file.read_at(&mut buffer[..count], extent.offset + self.position - extent.start)
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let remaining = self.length.saturating_sub(self.position);
        let expected = buffer.len().min(usize::try_from(remaining).unwrap_or(usize::MAX));
        let count = if self.fakes_reads.load(Ordering::Relaxed) {
            expected
        } else {
            self.read_in_extent(&mut buffer[..expected])?
        };
        if count == 0 && expected > 0 {
            return Err(io::Error::other("the file shrank while it was being read"));
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for SharedFile {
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
