//! Decodes runs of packets on one thread.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use ffmpeg_next::codec::{self, threading};
use ffmpeg_next::frame::Video;
use ffmpeg_next::{Discard, decoder, error::EAGAIN, picture};
use lemon_image::Orientation;

use crate::clock::REORDER_REACH;
use crate::convert::Converter;
use crate::cursor::Cursor;
use crate::holes::has_hole;
use crate::index::Index;
use crate::plan::{Run, Skipping};
use crate::source::Source;
use crate::{Error, Frame, MAX_SIDE, Result};

/// What all threads of one read share.
pub(crate) struct Task {
    pub source: Source,
    pub index: Index,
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
    /// A frame that is not out this many packets after its own went in will never come.
    patience: usize,
    /// What the current run still owes, ascending.
    owed: &'a [usize],
    /// Owed frames that have come out. Bad timestamps can bring them before their turn.
    ready: HashMap<usize, Video>,
    /// Where order is unknown: the next frame's number, and the file places of the last few.
    counted: usize,
    recent: VecDeque<Option<usize>>,
}

impl<'a> Worker<'a> {
    pub fn new(task: &'a Task, events: &'a SyncSender<Event>, threads: usize) -> Result<Self> {
        let cursor = Cursor::open(&task.source, &task.index)?;
        let mut context = codec::Context::from_parameters(cursor.demuxer.stream().parameters())?;
        let mut threading = threading::Config::kind(threading::Type::Frame);
        threading.count = threads;
        context.set_threading(threading);
        // Otherwise FFmpeg 5 withholds the last frames of a short run that starts in an open GOP.
        context.set_flags(codec::Flags::OUTPUT_CORRUPT);
        // SAFETY: the context is ours, and not yet open.
        let raw = unsafe { &mut *context.as_mut_ptr() };
        raw.max_pixels = (MAX_SIDE * MAX_SIDE) as i64;
        // Left to find this out for itself, the H.264 decoder drops the first B-frames.
        raw.has_b_frames = raw.has_b_frames.max(task.index.reorder_depth() as i32);
        Ok(Self {
            task,
            events,
            cursor,
            decoder: context.decoder().video()?,
            converter: Converter::new(task.size, task.orientation),
            patience: REORDER_REACH + threads,
            owed: &[],
            ready: HashMap::new(),
            counted: 0,
            recent: VecDeque::new(),
        })
    }

    pub fn decode(&mut self, run: &'a Run) -> Result<()> {
        self.owed = &run.frames;
        self.cursor.go_to_keyframe(run.packets.start)?;
        while self.cursor.next < run.packets.end && !self.owed.is_empty() {
            if self.task.stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let number = self.cursor.next;
            let mut packet = self.cursor.read()?;
            let frame = self.task.index.frame_of[number];
            if self.task.skipping == Skipping::Frames {
                let needed = frame.is_some_and(|frame| self.owes(frame));
                self.decoder.skip_frame(if needed {
                    Discard::Default
                } else {
                    Discard::NonReference
                });
            }
            // The decoder copies this to the frame, which so tells us its packet.
            packet.set_pts(Some(number as i64));
            let holed = has_hole(self.decoder.id(), packet.data().unwrap_or_default());
            if self.decoder.send_packet(&packet).is_err() || holed {
                self.report_failure(number, run)?;
            }
            self.drain(number, run)?;
            self.settle(number.saturating_sub(self.patience))?;
        }
        // Some decoders report an earlier packet's error here, and flush all the same.
        let _ = self.decoder.send_eof();
        self.drain(self.cursor.next - 1, run)?;
        self.settle(usize::MAX)?;
        self.decoder.flush();
        self.send(Event::RunEnded)
    }

    fn owes(&self, frame: usize) -> bool {
        self.owed.binary_search(&frame).is_ok()
    }

    /// Takes every frame that the decoder has. An error is laid at the door of `last_sent`.
    fn drain(&mut self, last_sent: usize, run: &Run) -> Result<()> {
        for _ in 0..2 * self.patience {
            let mut picture = Video::empty();
            match self.decoder.receive_frame(&mut picture) {
                Ok(()) => self.take(picture, run)?,
                Err(ffmpeg_next::Error::Eof | ffmpeg_next::Error::Other { errno: EAGAIN }) => break,
                Err(_) => self.report_failure(last_sent, run)?,
            }
        }
        Ok(())
    }

    fn take(&mut self, picture: Video, run: &Run) -> Result<()> {
        let Some(number) = self.number_of(&picture) else { return Ok(()) };
        // SAFETY: the frame is alive.
        if picture.is_corrupt() || unsafe { (*picture.as_ptr()).decode_error_flags } != 0 {
            self.report_error(Some(number), run)?;
        }
        if self.owes(number) {
            self.ready.insert(number, picture);
        }
        self.settle(0)
    }

    fn number_of(&mut self, picture: &Video) -> Option<usize> {
        let index = &self.task.index;
        let packet = picture.pts().and_then(|packet| usize::try_from(packet).ok());
        let own = packet.and_then(|packet| *index.frame_of.get(packet)?);
        if index.order_known {
            return own;
        }
        // A keyframe is shown after all that precedes it in the file, and after the later packets
        // that have come out already. That puts the count right again where frames were lost.
        if let Some(key) = own.filter(|_| picture.kind() == picture::Type::I) {
            let leading = self.recent.iter().filter(|&&other| other > own).count();
            self.counted = self.counted.max(key + leading);
        }
        self.recent.truncate(REORDER_REACH);
        self.recent.push_front(own);
        self.counted += 1;
        Some(self.counted - 1).filter(|&number| number < index.frames.len())
    }

    /// Hands over what is owed, in order, giving up on frames whose packets lie before `overdue`.
    fn settle(&mut self, overdue: usize) -> Result<()> {
        while let [wanted, ref rest @ ..] = *self.owed {
            let shown = &self.task.index.frames[wanted];
            let event = match self.ready.get(&wanted) {
                Some(picture) => Event::Frame(Frame {
                    time: shown.time,
                    image: self.converter.convert(picture)?,
                }),
                None if shown.packet < overdue => Event::Lost(wanted),
                None => break,
            };
            if rest.first() != Some(&wanted) {
                self.ready.remove(&wanted);
            }
            self.owed = rest;
            self.send(event)?;
        }
        Ok(())
    }

    /// A failure can surface one packet after its cause.
    fn report_failure(&self, packet: usize, run: &Run) -> Result<()> {
        let suspects = &self.task.index.frame_of[packet.saturating_sub(1)..=packet];
        suspects.iter().try_for_each(|&frame| self.report_error(frame, run))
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
