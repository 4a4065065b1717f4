//! Reads the requested frames of a video, and decodes little else.
//!
//! A read has three steps. It *scans* the packets without decoding them, which gives an index of
//! the frames. It *plans*: it selects a frame for each requested time, and finds the runs of
//! packets on which those frames depend. It then *decodes* those runs on several threads.
//!
//! Sizes are (width, height). Times are seconds from the first frame. A GOP (group of pictures) is
//! a keyframe and the packets up to the next one.
//!
//! # Reading order
//!
//! A module uses only modules that come after it in this list.
//!
//! 1. `storyboard`: tiles evenly spaced frames into one image.
//! 2. `read`: the public readers, which run the three steps.
//! 3. `scan`: lists the packets, and finds those that are broken or missing.
//! 4. `frame_selection`: selects the frame for each requested time.
//! 5. `decode_stream`: runs the decoding threads, and returns their frames in order.
//! 6. `decode`: decodes runs of packets on one thread.
//! 7. `decode_plan`: turns selected frames into runs of packets.
//! 8. `convert`: resizes a decoded frame and converts it to RGB.
//! 9. `tone_mapping`: brings HDR pixels to 8-bit BT.709.
//! 10. `cursor`: seeks to a packet by its number.
//! 11. `index`: the packets, and the frames that they become.
//! 12. `timestamps`: repairs timestamps.
//! 13. `damage`: damaged spans, and zeroed regions in packets.
//! 14. `h264`: corrects what containers say about H.264 packets.
//! 15. `media_info`: reads the header.
//! 16. `demux`: opens the container and reads its packets.
//! 17. `file`: the file as FFmpeg sees it.
//! 18. `error`: the error types and the limits.

mod convert;
mod cursor;
mod damage;
mod decode;
mod decode_plan;
mod decode_stream;
mod demux;
mod error;
mod file;
mod frame_selection;
mod h264;
mod index;
mod media_info;
mod read;
mod scan;
mod storyboard;
mod timestamps;
mod tone_mapping;

pub use damage::DamagedSpan;
pub use decode::Frame;
pub use decode_stream::{DecodeStream, StreamPoll};
pub use error::{InvalidRead, MAX_FRAMES, MAX_SIDE, Result, VideoError};
pub use file::VideoFile;
pub use media_info::{VideoInfo, read_media_info};
pub use read::{ReadOptions, frames_at, sample_frames, stream_frames};
pub use scan::{VideoContents, scan_contents};
pub use storyboard::storyboard;
