//! Opens a container and hands out the packets of its video stream.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Once;

use ffmpeg_next::codec::Id;
use ffmpeg_next::format::context::{Input, StreamIo};
use ffmpeg_next::format::stream::{Disposition, Stream};
use ffmpeg_next::{Dictionary, Packet, ffi, format, log, media};

use crate::{Error, Result};

/// Self-contained formats only: playlists would make FFmpeg open other files or addresses.
/// Audio formats are listed so that their files get the right message.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,asf,mxf,flv,ogg,dv,ivf,nut,yuv4mpegpipe,\
                       h264,hevc,mpegvideo,m4v,mjpeg,wav,mp3,aac,flac";
/// A demuxer that fails this often in a row will not find its way again.
const MAX_FAILURES: usize = 1000;

pub(crate) struct Demuxer {
    pub input: Input,
    stream: usize,
    /// The latest time that any stream has reached, in the container's seconds.
    pub reached: f64,
    /// Whether unreadable data was stepped over.
    pub stumbled: bool,
}

impl Demuxer {
    pub fn open(path: &Path) -> Result<Self> {
        static SILENCE: Once = Once::new();
        SILENCE.call_once(|| log::set_level(log::Level::Quiet));

        // Opening a named pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Error::Unreadable("not a file".into()));
        }
        let mut file = File::open(path)?;
        let mut head = Vec::new();
        (&mut file).take(8).read_to_end(&mut head)?;
        if head.is_empty() {
            return Err(Error::Unreadable("the file is empty".into()));
        }
        file.rewind()?;

        let mut options = Dictionary::new();
        options.set("format_whitelist", FORMATS);
        options.set("protocol_whitelist", "none");
        let input = format::input_from_stream(StreamIo::from_read_seek(file)?, None, Some(options));
        let mut input = input.map_err(|_| {
            Error::Unreadable(if head.ends_with(b"ftyp") {
                "the MP4 index is missing or broken; the recording was probably cut off".into()
            } else {
                "not a video file, or its header is destroyed".into()
            })
        })?;

        let stream = input
            .streams()
            .filter(|s| s.parameters().medium() == media::Type::Video)
            .filter(|s| !s.disposition().contains(Disposition::ATTACHED_PIC))
            .min_by_key(|s| std::cmp::Reverse(i64::from(raw(s).width) * i64::from(raw(s).height)))
            .ok_or_else(|| Error::Unreadable("the file has no video stream".into()))?;
        let (stream, codec) = (stream.index(), stream.parameters().id());
        if matches!(codec, Id::MPEG1VIDEO | Id::MPEG2VIDEO) {
            // Their frame order is simple enough for FFmpeg to fill in absent timestamps.
            // SAFETY: the context is open, and borrowed exclusively.
            unsafe { (*input.as_mut_ptr()).flags |= ffi::AVFMT_FLAG_GENPTS };
        }
        Ok(Self { input, stream, reached: f64::NEG_INFINITY, stumbled: false })
    }

    pub fn stream(&self) -> Stream<'_> {
        self.input.stream(self.stream).expect("streams are never removed")
    }

    pub fn parameters(&self) -> &ffi::AVCodecParameters {
        // SAFETY: a stream's parameters live as long as the context.
        unsafe { &*(*self.stream().as_ptr()).codecpar }
    }

    pub fn context(&self) -> &ffi::AVFormatContext {
        // SAFETY: the context is open.
        unsafe { &*self.input.as_ptr() }
    }

    /// Whether the container is of a family, by FFmpeg's first name for it.
    pub fn is_any(&self, families: &[&str]) -> bool {
        self.input.format().name().split(',').any(|name| families.contains(&name))
    }

    /// The next video packet. ffmpeg-next's own iterator would pass a read error off as the end.
    pub fn next_packet(&mut self) -> Result<Option<Packet>> {
        let mut failures = 0;
        while failures < MAX_FAILURES {
            let mut packet = Packet::empty();
            if let Err(error) = packet.read(&mut self.input) {
                // SAFETY: a context opened on a stream always has its I/O context.
                let io_error = unsafe { (*self.context().pb).error };
                if io_error < 0 && io_error != ffi::AVERROR_EOF {
                    return Err(io::Error::from_raw_os_error(-io_error).into());
                }
                if error == ffmpeg_next::Error::Eof {
                    break;
                }
                self.stumbled = true;
                failures += 1;
                continue;
            }
            if let (Some(stream), Some(time)) =
                (self.input.stream(packet.stream()), packet.pts().or(packet.dts()))
            {
                let end = time.saturating_add(packet.duration()) as f64;
                self.reached = self.reached.max(end * f64::from(stream.time_base()));
            }
            if packet.stream() == self.stream && packet.size() > 0 {
                return Ok(Some(packet));
            }
        }
        Ok(None)
    }

    /// Jumps to a keyframe near `timestamp`. The caller must check where it landed.
    pub fn seek(&mut self, timestamp: i64) -> bool {
        let (stream, flags) = (self.stream as i32, ffi::AVSEEK_FLAG_BACKWARD);
        // SAFETY: the context is open, and the stream belongs to it.
        unsafe { ffi::av_seek_frame(self.input.as_mut_ptr(), stream, timestamp, flags) >= 0 }
    }
}

fn raw<'a>(stream: &'a Stream) -> &'a ffi::AVCodecParameters {
    // SAFETY: a stream's parameters live as long as the stream.
    unsafe { &*(*stream.as_ptr()).codecpar }
}
