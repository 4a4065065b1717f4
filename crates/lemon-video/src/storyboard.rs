//! One picture of evenly spread frames.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use lemon_image::Image;

use crate::choose::choose;
use crate::read::{Scanned, require};
use crate::{Damage, Error, MAX_SIDE, ReadOptions, Result};

/// Tiles frames from the first to the last, row by row, in a `grid` of (columns, rows).
///
/// Unless `exact`, each tile may move by under half the spacing to a frame that is cheaper.
/// A tile whose frame is lost stays black.
pub fn storyboard(
    path: &Path,
    grid: (usize, usize),
    size: (usize, usize),
    exact: bool,
    threads: Option<usize>,
    stop: &AtomicBool,
) -> Result<(Image, Vec<Damage>)> {
    require(
        (1..=size.0).contains(&grid.0)
            && (1..=size.1).contains(&grid.1)
            && size.0.max(size.1) <= MAX_SIDE,
        format!("a grid of {grid:?} does not fit a size of {size:?} (at most {MAX_SIDE} a side)"),
    )?;
    let tile = (size.0 / grid.0, size.1 / grid.1);
    let options = ReadOptions { size: Some(tile), tolerance: 0.0, threads };
    let scanned = Scanned::new(path, &options, stop)?;

    let count = grid.0 * grid.1;
    let last = scanned.index.frames.last().map_or(0.0, |frame| frame.time);
    let spacing = last / (count - 1).max(1) as f64;
    let times: Vec<_> = (0..count).map(|tile| tile as f64 * spacing).collect();
    let within = |tolerance| -> Option<Vec<_>> {
        choose(&scanned.index, &times, tolerance).into_iter().collect()
    };
    // A video with fewer frames than tiles has to repeat some.
    let cheap = if exact { None } else { within(spacing * 0.45) };
    let wanted = cheap.or_else(|| within(0.0)).expect("every time has a frame on screen");

    let mut reader = scanned.read(&wanted, &options);
    let frames = reader.gather(stop)?;
    if frames.iter().all(|frame| frame.is_err()) {
        return Err(Error::Unreadable("none of its frames can be decoded".into()));
    }
    let mut board = Image::black(size.0, size.1);
    for (number, frame) in frames.iter().enumerate() {
        if let Ok(frame) = frame {
            board.paste(&frame.image, number % grid.0 * tile.0, number / grid.0 * tile.1);
        }
    }
    Ok((board, reader.damage()))
}
