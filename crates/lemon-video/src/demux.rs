//! Opens a container and hands out the packets of its video stream.

use std::cmp::Reverse;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::Once;

use ffmpeg_next::codec::Id;
use ffmpeg_next::format::context::{Input, StreamIo};
use ffmpeg_next::format::stream::{Disposition, Stream};
use ffmpeg_next::{Dictionary, Packet, ffi, log, media};

use crate::source::Source;
use crate::{Error, Result};

/// Self-contained formats only: playlists would make FFmpeg open other files or addresses.
/// Audio formats are listed so that their files get the right message.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,asf,mxf,flv,ogg,dv,ivf,nut,yuv4mpegpipe,\
                       h264,hevc,mpegvideo,m4v,mjpeg,wav,mp3,aac,flac";
/// A demuxer that fails this often in a row will not find its way again.
const MAX_FAILURES: usize = 1000;

/// How much to find out on opening.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// Enough to read and decode packets. For MP4 and Matroska the header has that.
    Packets,
    /// Also pixel aspect and interlacing, which costs decoding up to seven frames.
    Picture,
}

pub(crate) struct Demuxer {
    pub input: Input,
    pub source: Source,
    stream: usize,
    /// The latest time that any stream has reached, in the container's seconds.
    pub reached: f64,
    /// Where the last packet of any stream ended.
    pub read_to: Option<i64>,
    /// Whether a read has failed since this was last cleared.
    pub stumbled: bool,
    /// The longest stretch of bytes in no packet since this was last cleared.
    pub stepped_over: i64,
}

impl Demuxer {
    pub fn open(source: &Source, depth: Depth) -> Result<Self> {
        static SILENCE: Once = Once::new();
        SILENCE.call_once(|| log::set_level(log::Level::Quiet));

        let source = source.again();
        let mut input = open_container(&source)?;
        let family = input.format().name().split(',').next().map(str::to_owned);
        let described = matches!(family.as_deref(), Some("mov" | "matroska"))
            && main_stream(&input).is_some_and(|stream| area(&stream) > 0);
        // Where the header suffices it chooses the stream, so that every depth chooses the same.
        let mut stream = main_stream(&input).filter(|_| described).map(|stream| stream.index());
        if depth == Depth::Picture || !described {
            // SAFETY: the context is open. A failure shows as a stream with no picture.
            unsafe { ffi::avformat_find_stream_info(input.as_mut_ptr(), null_mut()) };
            check_io(&input)?;
            stream = stream.or(main_stream(&input).map(|stream| stream.index()));
        }
        let stream = stream.ok_or(Error::Unreadable("the file has no video stream".into()))?;

        let reached = f64::NEG_INFINITY;
        let mut demuxer = Self {
            input,
            source,
            stream,
            reached,
            read_to: None,
            stumbled: false,
            stepped_over: 0,
        };
        if demuxer.is_mpeg_1_or_2() {
            // Their frame order is simple enough for FFmpeg to fill in absent timestamps.
            demuxer.set_flags(ffi::AVFMT_FLAG_GENPTS);
        }
        Ok(demuxer)
    }

    pub fn stream(&self) -> Stream<'_> {
        self.input.stream(self.stream).expect("streams are never removed")
    }

    pub fn codec(&self) -> Id {
        self.stream().parameters().id()
    }

    pub fn is_mpeg_1_or_2(&self) -> bool {
        matches!(self.codec(), Id::MPEG1VIDEO | Id::MPEG2VIDEO)
    }

    pub fn parameters(&self) -> &ffi::AVCodecParameters {
        // SAFETY: a stream's parameters live as long as the context.
        unsafe { &*(*self.stream().as_ptr()).codecpar }
    }

    pub fn context(&self) -> &ffi::AVFormatContext {
        // SAFETY: the context is open.
        unsafe { &*self.input.as_ptr() }
    }

    /// Whether the container is of a family, by FFmpeg's name for it.
    pub fn is_any(&self, families: &[&str]) -> bool {
        self.input.format().name().split(',').any(|name| families.contains(&name))
    }

    pub fn set_flags(&mut self, flags: i32) {
        // SAFETY: the context is open, and borrowed exclusively.
        unsafe { (*self.input.as_mut_ptr()).flags |= flags };
    }

    /// Spares the demuxer from reading sound and other streams.
    pub fn ignore_other_streams(&mut self) {
        for mut stream in self.input.streams_mut().filter(|stream| stream.index() != self.stream) {
            // SAFETY: the stream belongs to the context, which is borrowed exclusively.
            unsafe { (*stream.as_mut_ptr()).discard = ffi::AVDiscard::AVDISCARD_ALL };
        }
    }

    /// The container's own table of the video's packets, as far as it has one.
    pub fn table(&self) -> impl Iterator<Item = ffi::AVIndexEntry> {
        // SAFETY: the stream is alive; each entry is copied before anything else touches it.
        (0..).map_while(|number| unsafe {
            ffi::avformat_index_get_entry(self.stream().as_ptr().cast_mut(), number)
                .as_ref()
                .copied()
        })
    }

    /// The next video packet. ffmpeg-next's own iterator would pass a read error off as the end.
    pub fn next_packet(&mut self) -> Result<Option<Packet>> {
        let mut failures = 0;
        while failures < MAX_FAILURES {
            let mut packet = Packet::empty();
            let outcome = packet.read(&mut self.input);
            check_io(&self.input)?;
            match outcome {
                Ok(()) => self.note(&packet),
                Err(ffmpeg_next::Error::Eof) => break,
                Err(_) => (self.stumbled, failures) = (true, failures + 1),
            }
            if packet.stream() == self.stream && packet.size() > 0 {
                return Ok(Some(packet));
            }
        }
        Ok(None)
    }

    fn note(&mut self, packet: &Packet) {
        if let (Some(stream), Some(time)) =
            (self.input.stream(packet.stream()), packet.pts().or(packet.dts()))
        {
            let end = time.saturating_add(packet.duration()) as f64;
            self.reached = self.reached.max(end * f64::from(stream.time_base()));
        }
        if let position @ 0.. = packet.position() as i64 {
            let read_to = self.read_to.unwrap_or(position);
            self.stepped_over = self.stepped_over.max(position - read_to);
            self.read_to = Some(read_to.max(position + packet.size() as i64));
        }
    }

    /// Jumps to a keyframe near `timestamp`. The caller must check where it landed.
    pub fn seek(&mut self, timestamp: i64) -> bool {
        let (stream, flags) = (self.stream as i32, ffi::AVSEEK_FLAG_BACKWARD);
        // SAFETY: the context is open, and the stream belongs to it.
        unsafe { ffi::av_seek_frame(self.input.as_mut_ptr(), stream, timestamp, flags) >= 0 }
    }
}

/// ffmpeg-next's own function would go on to analyse the streams, needed or not.
fn open_container(source: &Source) -> Result<Input> {
    let mut options = Dictionary::new();
    options.set("format_whitelist", FORMATS);
    options.set("protocol_whitelist", "none");
    let mut io = StreamIo::from_read_seek(source.clone())?;
    // SAFETY: on failure FFmpeg frees the context, but not `io`; on success `Input` owns both.
    let io_error = unsafe {
        let mut context = ffi::avformat_alloc_context();
        context.as_mut().expect("out of memory").pb = io.as_mut_ptr();
        let mut options = options.disown();
        let status = ffi::avformat_open_input(&mut context, null(), null(), &mut options);
        drop(Dictionary::own(options));
        if status >= 0 {
            return Ok(Input::wrap_with_custom_io(context, io));
        }
        (*io.as_mut_ptr()).error
    };
    as_io_error(io_error)?;
    let is_mp4 = source.bytes_at(4, 4).is_ok_and(|kind| kind == b"ftyp");
    Err(Error::Unreadable(if is_mp4 {
        "the MP4 index is missing or broken; the recording was probably cut off".into()
    } else {
        "not a video file, or its header is destroyed".into()
    }))
}

fn check_io(input: &Input) -> io::Result<()> {
    // SAFETY: a context opened on a stream always has its I/O context.
    as_io_error(unsafe { (*(*input.as_ptr()).pb).error })
}

fn as_io_error(status: i32) -> io::Result<()> {
    match status {
        0.. | ffi::AVERROR_EOF => Ok(()),
        _ => Err(io::Error::from_raw_os_error(-status)),
    }
}

/// The largest moving picture; cover art and thumbnails do not count.
fn main_stream(input: &Input) -> Option<Stream<'_>> {
    input
        .streams()
        .filter(|stream| stream.parameters().medium() == media::Type::Video)
        .filter(|stream| !stream.disposition().contains(Disposition::ATTACHED_PIC))
        .min_by_key(|stream| (stream.frames() == 1, Reverse(area(stream))))
}

fn area(stream: &Stream) -> i64 {
    // SAFETY: a stream's parameters live as long as the stream.
    let parameters = unsafe { &*(*stream.as_ptr()).codecpar };
    i64::from(parameters.width) * i64::from(parameters.height)
}
