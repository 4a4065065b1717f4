//! Finds how a stream's stored image is turned for display.

use ffmpeg_next::ffi::{self, AVPacketSideDataType::AV_PKT_DATA_DISPLAYMATRIX};
use lemon_image::Orientation;

use crate::demux::Demuxer;

/// The turn and flips that the container asks for, to the nearest quarter turn.
pub(crate) fn orientation(demuxer: &Demuxer) -> Orientation {
    let Some([a, b, c, d]) = display_matrix(demuxer) else { return Orientation::default() };
    let transpose = b.unsigned_abs() > a.unsigned_abs();
    let (x, y) = if transpose { (c, b) } else { (a, d) };
    Orientation { transpose, flip_x: x < 0, flip_y: y < 0 }
}

/// The entries a, b, c and d, which map a stored point (x, y) to (a x + c y, b x + d y).
fn display_matrix(demuxer: &Demuxer) -> Option<[i32; 4]> {
    let (entries, count) = side_data(demuxer);
    // SAFETY: the stream has `count` entries, each of `size` bytes, for as long as the demuxer lives.
    let bytes = unsafe {
        let mut entries = (0..count as usize).map(|number| &*entries.add(number));
        let matrix = entries.find(|entry| entry.type_ == AV_PKT_DATA_DISPLAYMATRIX)?;
        std::slice::from_raw_parts(matrix.data, matrix.size)
    };
    let [a, b, _, c, d, ..] = bytes.as_chunks::<4>().0 else { return None };
    Some([a, b, c, d].map(|bytes| i32::from_ne_bytes(*bytes)))
}

/// The stream's side data, and the number of entries. Up to FFmpeg 7.1, ffmpeg-next reads an
/// older field, which stays empty unless the streams have been analysed.
#[cfg(ffmpeg_6_1)]
fn side_data(demuxer: &Demuxer) -> (*const ffi::AVPacketSideData, i32) {
    let parameters = demuxer.parameters();
    (parameters.coded_side_data, parameters.nb_coded_side_data)
}

/// The stream's side data, and the number of entries.
#[cfg(not(ffmpeg_6_1))]
fn side_data(demuxer: &Demuxer) -> (*const ffi::AVPacketSideData, i32) {
    // SAFETY: the stream belongs to the open context.
    let stream = unsafe { &*demuxer.stream().as_ptr() };
    (stream.side_data, stream.nb_side_data)
}
