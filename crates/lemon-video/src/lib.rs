//! Reads the frames of a video that are wanted, and decodes little else.
//!
//! A read has three steps. `scan` lists the packets without decoding them, as an `index` on the
//! timeline that `clock` repairs. `choose` and `plan` turn wanted times into runs of packets that
//! start at a keyframe. `decode` works through those runs, on several threads under [`Frames`].
//!
//! Sizes are (width, height). Times are seconds from the first frame.

mod choose;
mod clock;
mod convert;
mod cursor;
mod decode;
mod demux;
mod error;
mod frames;
mod halve;
mod holes;
mod index;
mod keyframes;
mod plan;
mod probe;
mod read;
mod rotation;
mod scan;
mod source;
mod storyboard;

pub use error::{Damage, Error, Result};
pub use frames::{Frame, Frames, Next};
pub use probe::{Contents, Info, probe, scan};
pub use read::{ReadOptions, frames_at, sample_frames, stream_frames};
pub use storyboard::storyboard;

/// The longest side, in pixels, of a picture that is read or produced.
pub const MAX_SIDE: usize = 16_384;
/// The most frames that one call hands out.
pub const MAX_FRAMES: usize = 50_000_000;
