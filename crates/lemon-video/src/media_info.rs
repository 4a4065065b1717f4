//! Reads what a video's header says: its size, orientation, duration, frame rate and codec.

use ffmpeg_next::ffi::AVFieldOrder::{AV_FIELD_PROGRESSIVE, AV_FIELD_UNKNOWN};
use ffmpeg_next::ffi::AVPacketSideDataType::AV_PKT_DATA_DISPLAYMATRIX;
use ffmpeg_next::{Rational, decoder, ffi};
use lemon_image::Orientation;

use crate::demux::{Demuxer, StreamAnalysis};
use crate::error::{MAX_SIDE, Result, VideoError};
use crate::file::{SharedFile, VideoFile};

/// The frame rate of a stream that states none.
const DEFAULT_FPS: f64 = 25.0;

/// The media info in a video's header.
#[derive(Clone, Debug)]
pub struct VideoInfo {
    /// The width as displayed, after the pixel aspect ratio and rotation.
    pub width: usize,
    /// The height as displayed.
    pub height: usize,
    /// The length in seconds, or zero if the header gives none.
    pub duration: f64,
    /// The mean number of frames per second.
    pub fps: f64,
    /// FFmpeg's name for the codec.
    pub codec: String,
    /// FFmpeg's first name for the container format.
    pub container: String,
    /// Whether frames are stored as two fields.
    pub interlaced: bool,
    /// How the stored frames are rotated or flipped for display.
    pub orientation: Orientation,
}

/// Reads the media info of a file.
pub fn read_media_info(video_file: &VideoFile) -> Result<VideoInfo> {
    let demuxer = Demuxer::open(&SharedFile::open(video_file)?, StreamAnalysis::Full)?;
    VideoInfo::from_demuxer(&demuxer)
}

impl VideoInfo {
    /// Describes an open video, and checks that its frames can be decoded and are not too large.
    pub(crate) fn from_demuxer(demuxer: &Demuxer) -> Result<Self> {
        let codec = demuxer.codec();
        if decoder::find(codec).is_none() {
            return Err(VideoError::NoDecoder(codec.name()));
        }
        let parameters = demuxer.codec_parameters();
        if parameters.width <= 0 || parameters.height <= 0 {
            return Err(VideoError::NoFrameSize);
        }
        let stretched_width = f64::from(parameters.width) * pixel_aspect_ratio(demuxer);
        let unrotated_size =
            (stretched_width.round().max(1.0) as usize, parameters.height as usize);
        let orientation = display_orientation(demuxer);
        let (width, height) = orientation.apply_to_size(unrotated_size);
        if width.max(height) > MAX_SIDE {
            return Err(VideoError::FrameTooLarge { width, height });
        }
        Ok(Self {
            width,
            height,
            duration: stated_duration(demuxer),
            fps: frame_rate(demuxer),
            codec: codec.name().into(),
            container: demuxer.container_name(),
            interlaced: !matches!(parameters.field_order, AV_FIELD_PROGRESSIVE | AV_FIELD_UNKNOWN),
            orientation,
        })
    }
}

/// Returns the width of a pixel over its height, as the container or else the codec states it.
fn pixel_aspect_ratio(demuxer: &Demuxer) -> f64 {
    // SAFETY: the stream belongs to the open context.
    let in_container = unsafe { (*demuxer.stream().as_ptr()).sample_aspect_ratio };
    let in_codec = demuxer.codec_parameters().sample_aspect_ratio;
    first_positive([in_container.into(), in_codec.into()]).unwrap_or(1.0)
}

/// Returns the duration of the video stream in seconds, or else that of the container.
fn stated_duration(demuxer: &Demuxer) -> f64 {
    let stream_duration = demuxer.stream().duration();
    if stream_duration > 0 {
        stream_duration as f64 * demuxer.time_base()
    } else {
        demuxer.input.duration().max(0) as f64 / f64::from(ffi::AV_TIME_BASE)
    }
}

/// Returns the mean number of frames per second.
fn frame_rate(demuxer: &Demuxer) -> f64 {
    let stream = demuxer.stream();
    let mut rates = [stream.avg_frame_rate(), stream.rate()];
    if demuxer.container_is(&["dv"]) {
        // From FFmpeg 6.1 on, the mean rate of a DV file is that of its clock, 60,000.
        rates.reverse();
    }
    first_positive(rates).unwrap_or(DEFAULT_FPS)
}

/// Returns the first of two ratios that is above zero.
fn first_positive(ratios: [Rational; 2]) -> Option<f64> {
    let is_positive = |ratio: &Rational| ratio.numerator() > 0 && ratio.denominator() > 0;
    ratios.into_iter().find(is_positive).map(f64::from)
}

/// Returns the rotation and flips that the container asks for, to the nearest quarter turn.
fn display_orientation(demuxer: &Demuxer) -> Orientation {
    let Some([a, b, c, d]) = display_matrix(demuxer) else { return Orientation::default() };
    if b.unsigned_abs() > a.unsigned_abs() {
        Orientation { transpose: true, flip_x: c < 0, flip_y: b < 0 }
    } else {
        Orientation { transpose: false, flip_x: a < 0, flip_y: d < 0 }
    }
}

/// Returns the entries a, b, c and d that map a stored point (x, y) to (a x + c y, b x + d y).
fn display_matrix(demuxer: &Demuxer) -> Option<[i32; 4]> {
    let (entries, count) = side_data(demuxer);
    // SAFETY: the stream has `count` entries, each of `size` bytes, for as long as the demuxer
    // lives.
    let bytes = unsafe {
        let mut entries = (0..count as usize).map(|number| &*entries.add(number));
        let matrix = entries.find(|entry| entry.type_ == AV_PKT_DATA_DISPLAYMATRIX)?;
        std::slice::from_raw_parts(matrix.data, matrix.size)
    };
    let [a, b, _, c, d, ..] = bytes.as_chunks::<4>().0 else { return None };
    Some([a, b, c, d].map(|bytes| i32::from_ne_bytes(*bytes)))
}

/// Returns the stream's side data, and the number of entries.
///
/// Up to FFmpeg 7.1, ffmpeg-next reads an older field, which stays empty unless the streams have
/// been analysed.
#[cfg(ffmpeg_6_1)]
fn side_data(demuxer: &Demuxer) -> (*const ffi::AVPacketSideData, i32) {
    let parameters = demuxer.codec_parameters();
    (parameters.coded_side_data, parameters.nb_coded_side_data)
}

/// Returns the stream's side data, and the number of entries.
#[cfg(not(ffmpeg_6_1))]
fn side_data(demuxer: &Demuxer) -> (*const ffi::AVPacketSideData, i32) {
    // SAFETY: the stream belongs to the open context.
    let stream = unsafe { &*demuxer.stream().as_ptr() };
    (stream.side_data, stream.nb_side_data)
}
