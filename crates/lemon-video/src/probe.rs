//! What a file's header says about its picture.

use std::path::Path;

use ffmpeg_next::codec::packet::side_data;
use ffmpeg_next::{Rational, decoder, ffi};
use lemon_image::Orientation;

use crate::demux::Demuxer;
use crate::{Error, MAX_SIDE, Result};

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
    /// How the stored picture is turned for display.
    pub orientation: Orientation,
}

/// Reads a video's header.
pub fn probe(path: &Path) -> Result<Info> {
    describe(&Demuxer::open(path)?)
}

pub(crate) fn describe(demuxer: &Demuxer) -> Result<Info> {
    let (stream, parameters) = (demuxer.stream(), demuxer.parameters());
    let codec = stream.parameters().id();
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
    Ok(Info {
        width,
        height,
        duration,
        fps: first_positive([stream.avg_frame_rate(), stream.rate()]).unwrap_or(25.0),
        codec: codec.name().into(),
        container: demuxer.input.format().name().split(',').take(1).collect(),
        orientation,
    })
}

fn first_positive(ratios: [Rational; 2]) -> Option<f64> {
    ratios.into_iter().find(|r| r.numerator() > 0 && r.denominator() > 0).map(f64::from)
}

/// The display matrix maps a stored point (x, y) to (a x + c y, b x + d y).
fn orientation(demuxer: &Demuxer) -> Orientation {
    let stream = demuxer.stream();
    let matrix = stream.side_data().find(|data| data.kind() == side_data::Type::DisplayMatrix);
    let Some([a, b, _, c, d, ..]) = matrix.as_ref().map(|data| data.data().as_chunks::<4>().0)
    else {
        return Orientation::default();
    };
    let [a, b, c, d] = [a, b, c, d].map(|bytes| i32::from_ne_bytes(*bytes));
    let transpose = b.unsigned_abs() > a.unsigned_abs();
    let (x, y) = if transpose { (c, b) } else { (a, d) };
    Orientation { transpose, flip_x: x < 0, flip_y: y < 0 }
}
