//! Decodes runs of packets on one thread.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use ffmpeg_next::codec::{self, threading};
use ffmpeg_next::frame::Video;
use ffmpeg_next::{Discard, decoder};
use lemon_image::Orientation;

use crate::convert::Converter;
use crate::cursor::Cursor;
use crate::index::Index;
use crate::plan::{Run, Skipping};
use crate::{Error, Frame, Result};

/// What all threads of one read share.
pub(crate) struct Task {
    pub path: PathBuf,
    pub index: Index,
    /// The frame that each packet becomes, if it is shown.
    pub frame_of: Vec<Option<usize>>,
    pub runs: Vec<Run>,
    pub skipping: Skipping,
    pub size: (usize, usize),
    pub orientation: Orientation,
    pub stop: AtomicBool,
}

/// Every wanted frame is answered by one `Frame` or one `Lost`, in order.
pub(crate) enum Event {
    Frame(Frame),
    Lost(usize),
    /// The decoder met an error in this frame.
    Garbled(usize),
    RunEnded,
    Failed(Error),
}

pub(crate) struct Worker<'a> {
    task: &'a Task,
    events: &'a SyncSender<Event>,
    cursor: Cursor<'a>,
    decoder: decoder::Video,
    converter: Converter,
    /// What the current run still owes.
    owed: &'a [usize],
    /// The frame that came out last, and its number.
    previous: Option<(usize, Video)>,
}

impl<'a> Worker<'a> {
    pub fn new(task: &'a Task, events: &'a SyncSender<Event>, threads: usize) -> Result<Self> {
        let cursor = Cursor::open(&task.path, &task.index)?;
        let mut context = codec::Context::from_parameters(cursor.demuxer.stream().parameters())?;
        let mut threading = threading::Config::kind(threading::Type::Frame);
        threading.count = threads;
        context.set_threading(threading);
        // Otherwise FFmpeg 5 withholds the last frames of a short run that starts in an open GOP.
        context.set_flags(codec::Flags::OUTPUT_CORRUPT);
        let decoder = context.decoder().video()?;
        let converter = Converter::new(task.size, task.orientation);
        Ok(Self { task, events, cursor, decoder, converter, owed: &[], previous: None })
    }

    pub fn decode(&mut self, run: &'a Run) -> Result<()> {
        (self.owed, self.previous) = (&run.frames, None);
        let wanted: HashSet<_> = run.frames.iter().copied().collect();
        self.cursor.approach(run.packets.start)?;
        while self.cursor.next < run.packets.end && !self.owed.is_empty() {
            if self.task.stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let number = self.cursor.next;
            let mut packet = self.cursor.read()?;
            if number < run.packets.start {
                continue;
            }
            let frame = self.task.frame_of[number];
            if self.task.skipping == Skipping::Frames {
                let needed = frame.is_some_and(|frame| wanted.contains(&frame));
                self.decoder.skip_frame(if needed {
                    Discard::Default
                } else {
                    Discard::NonReference
                });
            }
            // The decoder copies this to the frame, which so tells us its packet.
            packet.set_pts(Some(number as i64));
            if self.decoder.send_packet(&packet).is_err() {
                self.report_error(frame, run)?;
            }
            self.drain(run)?;
        }
        if self.decoder.send_eof().is_ok() {
            self.drain(run)?;
        }
        self.settle_before(usize::MAX)?;
        self.decoder.flush();
        self.send(Event::RunEnded)
    }

    fn drain(&mut self, run: &Run) -> Result<()> {
        let mut picture = Video::empty();
        while self.decoder.receive_frame(&mut picture).is_ok() {
            let Some(number) = self.number_of(&picture) else { continue };
            // SAFETY: the frame is alive.
            if picture.is_corrupt() || unsafe { (*picture.as_ptr()).decode_error_flags } != 0 {
                self.report_error(Some(number), run)?;
            }
            self.settle_before(number)?;
            self.previous = Some((number, std::mem::replace(&mut picture, Video::empty())));
            self.settle_before(number + 1)?;
        }
        Ok(())
    }

    fn number_of(&self, picture: &Video) -> Option<usize> {
        if self.task.index.order_known {
            *self.task.frame_of.get(usize::try_from(picture.pts()?).ok()?)?
        } else {
            let count = self.previous.as_ref().map_or(0, |(number, _)| number + 1);
            (count < self.task.index.frames.len()).then_some(count)
        }
    }

    /// Answers all that is owed before frame `limit`, from the last frame that came out.
    fn settle_before(&mut self, limit: usize) -> Result<()> {
        // A packet that holds a second field yields no frame of its own.
        let reach = usize::from(self.task.skipping == Skipping::Nothing);
        while let Some(&wanted) = self.owed.first().filter(|&&wanted| wanted < limit) {
            self.owed = &self.owed[1..];
            let event = match &self.previous {
                Some((number, picture)) if (*number..=number + reach).contains(&wanted) => {
                    let time = self.task.index.frames[*number].time;
                    Event::Frame(Frame { time, image: self.converter.convert(picture)? })
                }
                _ => Event::Lost(wanted),
            };
            self.send(event)?;
        }
        Ok(())
    }

    /// Frames that lean on a GOP before this run are expected to fail; that is not damage.
    fn report_error(&self, frame: Option<usize>, run: &Run) -> Result<()> {
        match frame.filter(|&frame| self.task.index.frames[frame].start >= run.packets.start) {
            Some(frame) => self.send(Event::Garbled(frame)),
            None => Ok(()),
        }
    }

    fn send(&self, event: Event) -> Result<()> {
        self.events.send(event).map_err(|_| Error::Interrupted)
    }
}
