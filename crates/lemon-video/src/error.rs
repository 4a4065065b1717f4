//! What can go wrong: errors end a read, damage does not.

/// Why a read failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller asked for something impossible.
    #[error("{0}")]
    Argument(String),
    /// The file is not a video that can be read.
    #[error("{0}")]
    Unreadable(String),
    /// The file system failed.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// FFmpeg failed.
    #[error("FFmpeg cannot decode it: {0}")]
    Ffmpeg(#[from] ffmpeg_next::Error),
    /// The caller's stop flag was raised.
    #[error("interrupted")]
    Interrupted,
}

/// The result of a read.
pub type Result<T> = std::result::Result<T, Error>;

/// A span of a video whose frames are missing or may be garbled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Damage {
    /// Where it begins.
    pub start: f64,
    /// Where it ends.
    pub end: f64,
}

/// Sorts spans and joins those that touch.
pub(crate) fn merge(mut spans: Vec<Damage>) -> Vec<Damage> {
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    spans.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    spans
}
