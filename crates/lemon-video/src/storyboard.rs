//! Makes a storyboard: one image of evenly spaced frames, like those by which LEMON screens videos.

use std::sync::atomic::AtomicBool;

use lemon_image::RgbImage;

use crate::damage::DamagedSpan;
use crate::error::{InvalidRead, MAX_SIDE, Result, VideoError};
use crate::file::VideoFile;
use crate::frame_selection::select_all_frames;
use crate::index::VideoIndex;
use crate::read::{IndexedVideo, ReadOptions};

/// The fraction of the spacing by which a tile may move. Below a half, the tiles keep their order.
const MAX_SHIFT_FRACTION: f64 = 0.45;

/// Tiles frames from the first to the last, row by row, in a `grid` of (columns, rows).
///
/// Unless `exact`, each tile may move by under half the spacing to a frame that is cheaper to
/// decode. A tile whose frame is lost stays black. The damage that was met is returned with the
/// image.
pub fn storyboard(
    video_file: &VideoFile,
    grid: (usize, usize),
    size: (usize, usize),
    exact: bool,
    threads: Option<usize>,
    stop: &AtomicBool,
) -> Result<(RgbImage, Vec<DamagedSpan>)> {
    let (columns, rows) = grid;
    let (width, height) = size;
    let tiles_have_pixels = (1..=width).contains(&columns) && (1..=height).contains(&rows);
    if !tiles_have_pixels || width.max(height) > MAX_SIDE {
        return Err(InvalidRead::GridDoesNotFit { grid, size }.into());
    }
    let (tile_width, tile_height) = (width / columns, height / rows);
    let size = Some((tile_width, tile_height));
    let options = ReadOptions { size, threads, ..ReadOptions::default() };
    let video = IndexedVideo::open(video_file, &options, stop)?;
    let selected = select_tile_frames(&video.index, columns * rows, exact);

    let mut stream = video.decode(&selected);
    let frames = stream.collect_remaining(stop)?;
    if frames.iter().all(|frame| frame.is_err()) {
        return Err(VideoError::AllFramesLost);
    }
    let mut image = RgbImage::black(width, height);
    for (tile, frame) in frames.iter().enumerate() {
        if let Ok(frame) = frame {
            let left = tile % columns * tile_width;
            let top = tile / columns * tile_height;
            image.paste(&frame.image, left, top);
        }
    }
    Ok((image, stream.damage()))
}

/// Returns the frame number of each tile.
fn select_tile_frames(index: &VideoIndex, tile_count: usize, exact: bool) -> Vec<usize> {
    let last_time = index.frames.last().map_or(0.0, |frame| frame.time);
    let spacing = last_time / (tile_count - 1).max(1) as f64;
    let times: Vec<_> = (0..tile_count).map(|tile| tile as f64 * spacing).collect();
    if !exact && let Some(distinct) = select_all_frames(index, &times, spacing * MAX_SHIFT_FRACTION)
    {
        return distinct;
    }
    // A video with fewer frames than tiles also comes here, and repeats some.
    select_all_frames(index, &times, 0.0).expect("every time has a frame on screen")
}
