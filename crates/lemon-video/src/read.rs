//! The public readers: each checks its arguments, scans the file and says which frames it wants.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use crate::choose::choose;
use crate::decode::Task;
use crate::demux::{Demuxer, Depth};
use crate::index::Index;
use crate::plan::{Skipping, plan};
use crate::probe::describe;
use crate::source::Source;
use crate::{Damage, Error, Frame, Frames, Info, MAX_FRAMES, MAX_SIDE, Result};

/// How to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// The size of the pictures; by default, as displayed.
    pub size: Option<(usize, usize)>,
    /// How many seconds from a wanted time a frame may lie, if that makes it cheaper.
    pub tolerance: f64,
    /// By default one a core, as far as their memory stays modest.
    pub threads: Option<usize>,
}

/// A scanned file that has not been decoded yet.
pub(crate) struct Scanned {
    source: Source,
    info: Info,
    pub index: Index,
    skipping: Skipping,
}

impl Scanned {
    pub fn new(path: &Path, options: &ReadOptions, stop: &AtomicBool) -> Result<Self> {
        let (width, height) = options.size.unwrap_or((1, 1));
        require(
            width.min(height) > 0 && width.max(height) <= MAX_SIDE,
            format!("size must be 1 to {MAX_SIDE} a side, not {width}x{height}"),
        )?;
        let tolerance = options.tolerance;
        require(tolerance >= 0.0, format!("tolerance must be zero or more, not {tolerance}"))?;
        require(options.threads != Some(0), "threads must be at least 1".into())?;

        let source = Source::open(path)?;
        let depth = if options.size.is_some() { Depth::Packets } else { Depth::Picture };
        let demuxer = Demuxer::open(&source, depth)?;
        let (info, skipping) = (describe(&demuxer)?, Skipping::of(&demuxer));
        let index = crate::scan::quick(demuxer, info.fps, stop)?;
        Ok(Self { source, info, skipping: skipping.limited_by(&index), index })
    }

    /// A frame number for each of the ascending `times`.
    fn numbers_at(&self, times: &[f64], tolerance: f64) -> Result<Vec<usize>> {
        let duration = self.index.duration;
        if let Some(time) = times.iter().find(|time| !(0.0..=duration + 1e-6).contains(time)) {
            let cause = format!("time {time} is outside the video's {duration:.3} s");
            return Err(Error::Argument(cause));
        }
        choose(&self.index, times, tolerance).into_iter().collect::<Option<_>>().ok_or_else(|| {
            let cause = "the tolerance holds fewer different frames than there are times";
            Error::Argument(cause.into())
        })
    }

    /// Starts decoding the ascending frame numbers `wanted`.
    pub fn read(self, wanted: &[usize], options: &ReadOptions) -> Frames {
        let Self { source, info, index, skipping } = self;
        let task = Task {
            runs: plan(&index, wanted, skipping),
            size: options.size.unwrap_or((info.width, info.height)),
            orientation: info.orientation,
            stop: AtomicBool::new(false),
            source,
            index,
            skipping,
        };
        Frames::start(task, options.threads, info.width * info.height)
    }
}

/// Reads `fps` frames a second, from the first frame on.
pub fn sample_frames(
    path: &Path,
    fps: f64,
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<Frames> {
    require(fps > 0.0 && fps.is_finite(), format!("fps must be above zero, not {fps}"))?;
    let scanned = Scanned::new(path, options, stop)?;
    let duration = scanned.index.duration;
    let count = ((duration - 1e-6) * fps).ceil().max(1.0);
    if count > MAX_FRAMES as f64 {
        let cause = format!("{duration:.0} s at {fps} fps is more than {MAX_FRAMES} frames");
        return Err(Error::Unreadable(cause));
    }
    let times: Vec<_> = (0..count as usize).map(|number| number as f64 / fps).collect();
    let wanted = choose(&scanned.index, &times, options.tolerance);
    Ok(scanned.read(&wanted.into_iter().flatten().collect::<Vec<_>>(), options))
}

/// Reads the frames on screen at the ascending `times`, one after another.
pub fn stream_frames(
    path: &Path,
    times: &[f64],
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<Frames> {
    require(times.is_sorted(), "times must be in ascending order".into())?;
    let scanned = Scanned::new(path, options, stop)?;
    let wanted = scanned.numbers_at(times, options.tolerance)?;
    Ok(scanned.read(&wanted, options))
}

/// Reads one frame for each of `times`, in the order given.
pub fn frames_at(
    path: &Path,
    times: &[f64],
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<(Vec<Frame>, Vec<Damage>)> {
    let scanned = Scanned::new(path, options, stop)?;
    let mut order: Vec<_> = (0..times.len()).collect();
    order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    let sorted: Vec<_> = order.iter().map(|&asked| times[asked]).collect();
    let wanted = scanned.numbers_at(&sorted, options.tolerance)?;

    let mut reader = scanned.read(&wanted, options);
    let mut frames = Vec::with_capacity(times.len());
    for (asked, frame) in order.into_iter().zip(reader.gather(stop)?) {
        let lost = |time| Error::Unreadable(format!("the frame at {time:.3} s is damaged"));
        frames.push((asked, frame.map_err(lost)?));
    }
    frames.sort_by_key(|(asked, _)| *asked);
    Ok((frames.into_iter().map(|(_, frame)| frame).collect(), reader.damage()))
}

pub(crate) fn require(holds: bool, otherwise: String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Argument(otherwise)) }
}
