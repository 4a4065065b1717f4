//! Spreads a read's runs over threads, and hands out their frames in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use lemon_image::Image;

use crate::decode::{Event, Task, Worker};
use crate::error::merge;
use crate::{Damage, Error, Result};

/// Decoded pictures waiting for the consumer take at most this many bytes, or one a thread.
const READ_AHEAD: usize = 48 << 20;
/// Each thread holds its own reference frames. Unasked, they decode this much area at once.
const DECODING_PIXELS: usize = 4 * 1920 * 1088;
const PATIENCE: Duration = Duration::from_millis(50);

/// A picture and the time at which it appears.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Seconds from the first frame.
    pub time: f64,
    /// Upright, with square pixels unless a size says otherwise.
    pub image: Image,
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
    /// `pixels` is the area of the stored picture.
    pub(crate) fn start(task: Task, threads: Option<usize>, pixels: usize) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or_else(|| cores().min(DECODING_PIXELS / pixels).max(1));
        let planned = task.runs.iter().map(|run| run.frames.len()).sum();
        let room = (READ_AHEAD / (task.size.0 * task.size.1 * 3)).min(4096);
        // A thread whose run does not fit its queue would only wait; FFmpeg's own threads do better.
        let a_run = usize::div_ceil(planned, task.runs.len().max(1)).max(1);
        let workers = threads.min(task.runs.len()).min(room / a_run).max(1);

        let task = Arc::new(task);
        let spawn = |worker: usize| {
            let (events, queue) = sync_channel((room / workers).max(1));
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
        Self { damage: task.index.damage.clone(), task, queues, run: 0, planned }
    }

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
