//! Facts about a file: what its header says, and what its packets show.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use ffmpeg_next::ffi::AVFieldOrder::{AV_FIELD_PROGRESSIVE, AV_FIELD_UNKNOWN};
use ffmpeg_next::{Rational, decoder, ffi};
use lemon_image::Orientation;

use crate::demux::{Demuxer, Depth};
use crate::error::merge;
use crate::rotation::orientation;
use crate::source::Source;
use crate::{Damage, Error, MAX_SIDE, Result};

/// Facts from a video's header.
#[derive(Clone, Debug)]
pub struct Info {
    /// Width as displayed, after pixel aspect and rotation.
    pub width: usize,
    /// Height as displayed.
    pub height: usize,
    /// Length in seconds, or zero if the header gives none.
    pub duration: f64,
    /// Mean frames a second.
    pub fps: f64,
    /// FFmpeg's name for the codec.
    pub codec: String,
    /// FFmpeg's first name for the container.
    pub container: String,
    /// Whether frames are stored as two fields.
    pub interlaced: bool,
    /// How the stored picture is turned for display.
    pub orientation: Orientation,
}

/// Reads a video's header.
pub fn probe(path: &Path) -> Result<Info> {
    describe(&Demuxer::open(&Source::open(path)?, Depth::Picture)?)
}

/// Facts from a video's packets, which hold even where the header is wrong.
#[derive(Clone, Debug)]
pub struct Contents {
    /// Frames that are shown.
    pub frames: usize,
    /// Places at which decoding can start.
    pub keyframes: usize,
    /// Length in seconds.
    pub duration: f64,
    /// What can be seen to be missing or broken without decoding.
    pub damage: Vec<Damage>,
}

/// Reads every packet of a video, and decodes none.
pub fn scan(path: &Path, stop: &AtomicBool) -> Result<Contents> {
    let demuxer = Demuxer::open(&Source::open(path)?, Depth::Packets)?;
    let fps = describe(&demuxer)?.fps;
    let index = crate::scan::thorough(demuxer, fps, stop)?;
    Ok(Contents {
        frames: index.frames.len(),
        keyframes: index.packets.iter().filter(|entry| entry.key).count(),
        duration: index.duration,
        damage: merge(index.damage),
    })
}

pub(crate) fn describe(demuxer: &Demuxer) -> Result<Info> {
    let (stream, parameters) = (demuxer.stream(), demuxer.parameters());
    let codec = demuxer.codec();
    if decoder::find(codec).is_none() {
        return Err(Error::Unreadable(format!("no decoder for its codec ({})", codec.name())));
    }
    if parameters.width <= 0 || parameters.height <= 0 {
        return Err(Error::Unreadable("its video stream holds no picture".into()));
    }
    // SAFETY: the stream belongs to the open context.
    let container_aspect = unsafe { (*stream.as_ptr()).sample_aspect_ratio };
    let aspect = first_positive([container_aspect.into(), parameters.sample_aspect_ratio.into()]);
    let width = (f64::from(parameters.width) * aspect.unwrap_or(1.0)).round().max(1.0) as usize;
    let orientation = orientation(demuxer);
    let (width, height) = orientation.resize((width, parameters.height as usize));
    if width.max(height) > MAX_SIDE {
        let cause = format!("its picture is {width}x{height}; the limit is {MAX_SIDE} a side");
        return Err(Error::Unreadable(cause));
    }
    let duration = if stream.duration() > 0 {
        stream.duration() as f64 * f64::from(stream.time_base())
    } else {
        demuxer.input.duration().max(0) as f64 / f64::from(ffi::AV_TIME_BASE)
    };
    let mut rates = [stream.avg_frame_rate(), stream.rate()];
    if demuxer.is_any(&["dv"]) {
        // From FFmpeg 6.1 on, the mean rate of a DV file is that of its clock, 60,000.
        rates.reverse();
    }
    Ok(Info {
        width,
        height,
        duration,
        fps: first_positive(rates).unwrap_or(25.0),
        codec: codec.name().into(),
        container: demuxer.input.format().name().split(',').take(1).collect(),
        interlaced: !matches!(parameters.field_order, AV_FIELD_PROGRESSIVE | AV_FIELD_UNKNOWN),
        orientation,
    })
}

fn first_positive(ratios: [Rational; 2]) -> Option<f64> {
    ratios.into_iter().find(|r| r.numerator() > 0 && r.denominator() > 0).map(f64::from)
}
