//! The public readers: they plan a read, spread its runs over threads, and restore their order.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use lemon_image::Image;

use crate::choose::choose;
use crate::decode::{Event, Task, Worker};
use crate::demux::Demuxer;
use crate::error::merge;
use crate::index::Index;
use crate::plan::{Skipping, plan};
use crate::probe::describe;
use crate::{Damage, Error, Info, MAX_FRAMES, MAX_SIDE, Result};

/// Decoded pictures waiting for the consumer take at most this many bytes, or one a thread.
const READ_AHEAD: usize = 64 << 20;
/// Each decoder holds its own reference frames, so unasked we use no more than this.
const DEFAULT_THREADS: usize = 8;
const PATIENCE: Duration = Duration::from_millis(50);

/// A picture and the time at which it appears.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Seconds from the first frame.
    pub time: f64,
    /// Upright, with square pixels unless a size says otherwise.
    pub image: Image,
}

/// How to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// The size of the pictures; by default, as displayed.
    pub size: Option<(usize, usize)>,
    /// How many seconds from a wanted time a frame may lie, if that makes it cheaper.
    pub tolerance: f64,
    /// By default, one a core.
    pub threads: Option<usize>,
}

/// A scanned file that has not been decoded yet.
pub(crate) struct Scanned<'a> {
    path: &'a Path,
    info: Info,
    pub index: Index,
    skipping: Skipping,
}

impl<'a> Scanned<'a> {
    pub fn new(path: &'a Path, options: &ReadOptions, stop: &AtomicBool) -> Result<Self> {
        let (width, height) = options.size.unwrap_or((1, 1));
        require(
            width.min(height) > 0 && width.max(height) <= MAX_SIDE,
            format!("size must be 1 to {MAX_SIDE} a side, not {width}x{height}"),
        )?;
        let tolerance = options.tolerance;
        require(tolerance >= 0.0, format!("tolerance must be zero or more, not {tolerance}"))?;
        require(options.threads != Some(0), "threads must be at least 1".into())?;

        let mut demuxer = Demuxer::open(path)?;
        let info = describe(&demuxer)?;
        let index = Index::scan(&mut demuxer, info.fps, stop)?;
        Ok(Self { path, info, skipping: Skipping::of(&demuxer, &index), index })
    }

    /// Starts decoding the ascending frame numbers `wanted`.
    pub fn read(self, wanted: &[usize], options: &ReadOptions) -> Frames {
        let Self { path, info, mut index, skipping } = self;
        let mut frame_of = vec![None; index.packets.len()];
        for (number, frame) in index.frames.iter().enumerate() {
            frame_of[frame.packet] = Some(number);
        }
        let damage = std::mem::take(&mut index.damage);
        let task = Arc::new(Task {
            path: path.into(),
            runs: plan(&index, wanted, skipping),
            size: options.size.unwrap_or((info.width, info.height)),
            orientation: info.orientation,
            stop: AtomicBool::new(false),
            index,
            frame_of,
            skipping,
        });

        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = options.threads.unwrap_or_else(|| cores().min(DEFAULT_THREADS));
        let workers = threads.min(task.runs.len());
        let spawn = |worker: usize| {
            let capacity = READ_AHEAD / workers / (task.size.0 * task.size.1 * 3);
            let (events, queue) = sync_channel(capacity.clamp(1, 1024));
            let task = Arc::clone(&task);
            std::thread::spawn(move || {
                let mut runs = task.runs.iter().skip(worker).step_by(workers);
                let outcome = Worker::new(&task, &events, threads / workers)
                    .and_then(|mut worker| runs.try_for_each(|run| worker.decode(run)));
                if let Err(error) = outcome {
                    // Nobody listens if the consumer has left.
                    let _ = events.send(Event::Failed(error));
                }
            });
            queue
        };
        let queues = (0..workers).map(spawn).collect();
        Frames { task, queues, run: 0, planned: wanted.len(), damage }
    }
}

/// Frames that are being decoded in the background. Dropping this stops the threads.
pub struct Frames {
    task: Arc<Task>,
    /// Run `n` is answered on queue `n % queues.len()`.
    queues: Vec<Receiver<Event>>,
    run: usize,
    planned: usize,
    damage: Vec<Damage>,
}

/// The answer of [`Frames::poll`].
pub enum Next {
    /// The next frame.
    Frame(Frame),
    /// The frame at this time could not be decoded.
    Lost(f64),
    /// Nothing yet: a chance to look for an interrupt.
    Waiting,
    /// There are no more frames.
    End,
}

impl Frames {
    /// How many frames will come, unless some are lost.
    pub fn planned(&self) -> usize {
        self.planned
    }

    /// The damage that has been met so far.
    pub fn damage(&self) -> Vec<Damage> {
        merge(self.damage.clone())
    }

    /// Waits briefly for the next frame.
    pub fn poll(&mut self) -> Result<Next> {
        while self.run < self.task.runs.len() {
            match self.queues[self.run % self.queues.len()].recv_timeout(PATIENCE) {
                Ok(Event::Frame(frame)) => return Ok(Next::Frame(frame)),
                Ok(Event::Lost(frame)) => {
                    self.damage.push(self.task.index.spoiled_by(frame));
                    return Ok(Next::Lost(self.task.index.frames[frame].time));
                }
                Ok(Event::Garbled(frame)) => self.damage.push(self.task.index.spoiled_by(frame)),
                Ok(Event::RunEnded) => self.run += 1,
                Ok(Event::Failed(error)) => return Err(error),
                Err(RecvTimeoutError::Timeout) => return Ok(Next::Waiting),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Unreadable("the decoder stopped unexpectedly".into()));
                }
            }
        }
        Ok(Next::End)
    }

    /// Every remaining frame, or the time of each that was lost.
    pub(crate) fn gather(
        &mut self,
        stop: &AtomicBool,
    ) -> Result<Vec<std::result::Result<Frame, f64>>> {
        let mut frames = Vec::with_capacity(self.planned);
        while !stop.load(Ordering::Relaxed) {
            match self.poll()? {
                Next::Frame(frame) => frames.push(Ok(frame)),
                Next::Lost(time) => frames.push(Err(time)),
                Next::Waiting => {}
                Next::End => return Ok(frames),
            }
        }
        Err(Error::Interrupted)
    }
}

impl Drop for Frames {
    fn drop(&mut self) {
        self.task.stop.store(true, Ordering::Relaxed);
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

/// Reads one frame for each of `times`, in the order given.
pub fn frames_at(
    path: &Path,
    times: &[f64],
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<(Vec<Frame>, Vec<Damage>)> {
    let scanned = Scanned::new(path, options, stop)?;
    let duration = scanned.index.duration;
    if let Some(time) = times.iter().find(|time| !(0.0..=duration + 1e-6).contains(time)) {
        return Err(Error::Argument(format!("time {time} is outside the video's {duration:.3} s")));
    }
    let mut order: Vec<_> = (0..times.len()).collect();
    order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    let sorted: Vec<_> = order.iter().map(|&asked| times[asked]).collect();
    let wanted: Option<Vec<_>> =
        choose(&scanned.index, &sorted, options.tolerance).into_iter().collect();
    let wanted = wanted.ok_or_else(|| {
        Error::Argument("the tolerance holds fewer different frames than there are times".into())
    })?;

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
