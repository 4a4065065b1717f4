//! Decodes runs of packets on one thread.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use ffmpeg_next::codec::{self, threading};
use ffmpeg_next::frame::Video;
use ffmpeg_next::{Discard, Packet, decoder, error::EAGAIN, picture};
use lemon_image::{Orientation, RgbImage};

use crate::convert::RgbConverter;
use crate::cursor::PacketCursor;
use crate::damage::has_zeroed_region;
use crate::decode_plan::{PacketRun, SkipPolicy};
use crate::demux::Demuxer;
use crate::error::{MAX_SIDE, Result, VideoError};
use crate::file::SharedFile;
use crate::index::VideoIndex;
use crate::timestamps::MAX_REORDER_DISTANCE;

/// A decoded image, and the time at which it is displayed.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The seconds from the first frame.
    pub time: f64,
    /// The image: upright, and with square pixels unless a requested size says otherwise.
    pub image: RgbImage,
}

/// The description of one read, which all its threads use.
pub(crate) struct DecodeJob {
    /// The video file.
    pub file: SharedFile,
    /// The packets and frames of that file.
    pub index: VideoIndex,
    /// The runs to decode, in the order in which their frames are returned.
    pub runs: Vec<PacketRun>,
    /// What may be left undecoded within a run.
    pub skip_policy: SkipPolicy,
    /// Whether the decoder leaves out its deblocking filter.
    pub skips_deblocking: bool,
    /// The size of the returned images.
    pub size: (usize, usize),
    /// How the stored frames are turned upright.
    pub orientation: Orientation,
    /// The flag that ends all threads.
    pub stop: AtomicBool,
}

/// A message from a decoding thread. Each selected frame gets one `Decoded` or one `Lost`, in
/// order.
pub(crate) enum DecodeEvent {
    /// The next selected frame.
    Decoded(Frame),
    /// The next selected frame, which has this number, never came out of the decoder.
    Lost(usize),
    /// The decoder met an error in the frame with this number, whether or not it is selected.
    Corrupt(usize),
    /// All frames of the current run have been answered.
    RunEnded,
    /// The thread has ended with an error.
    Failed(VideoError),
}

/// The demuxer, decoder and converter of one thread.
pub(crate) struct DecodeWorker<'a> {
    job: &'a DecodeJob,
    events: &'a SyncSender<DecodeEvent>,
    cursor: PacketCursor<'a>,
    decoder: decoder::Video,
    converter: RgbConverter,
    /// A frame that has not come out this many packets after it went in will never come.
    max_delay: usize,
    /// The first packet of the current run.
    run_start: usize,
    /// The selected frames of the current run that have not been answered yet, ascending.
    pending: &'a [usize],
    /// Pending frames that have been decoded. Bad timestamps can bring them before their turn.
    decoded: HashMap<usize, Video>,
    counter: FrameCounter,
}

impl<'a> DecodeWorker<'a> {
    /// Opens the file and a decoder, which FFmpeg runs on `decoder_threads` threads.
    pub fn new(
        job: &'a DecodeJob,
        events: &'a SyncSender<DecodeEvent>,
        decoder_threads: usize,
    ) -> Result<Self> {
        let cursor = PacketCursor::open(&job.file, &job.index)?;
        let mut decoder = open_decoder(&cursor.demuxer, &job.index, decoder_threads)?;
        if job.skips_deblocking {
            decoder.skip_loop_filter(Discard::All);
        }
        Ok(Self {
            job,
            events,
            cursor,
            decoder,
            converter: RgbConverter::new(job.size, job.orientation),
            max_delay: MAX_REORDER_DISTANCE + decoder_threads,
            run_start: 0,
            pending: &[],
            decoded: HashMap::new(),
            counter: FrameCounter::default(),
        })
    }

    /// Decodes one run, and sends an event for each of its selected frames.
    pub fn decode_run(&mut self, run: &'a PacketRun) -> Result<()> {
        self.run_start = run.packets.start;
        self.pending = &run.frames;
        self.cursor.go_to_keyframe(run.packets.start)?;
        while self.cursor.next_packet < run.packets.end && !self.pending.is_empty() {
            if self.job.stop.load(Ordering::Relaxed) {
                return Err(VideoError::Interrupted);
            }
            let number = self.cursor.next_packet;
            let packet = self.cursor.read()?;
            self.send_packet(packet, number)?;
            self.receive_frames(number)?;
            self.answer_pending(number.saturating_sub(self.max_delay))?;
        }
        // Some decoders report an earlier packet's error here, and flush all the same.
        let _ = self.decoder.send_eof();
        self.receive_frames(self.cursor.next_packet - 1)?;
        self.answer_pending(usize::MAX)?;
        self.decoder.flush();
        self.send_event(DecodeEvent::RunEnded)
    }

    fn is_pending(&self, frame: usize) -> bool {
        self.pending.binary_search(&frame).is_ok()
    }

    /// Gives the decoder one packet, with leave to skip it if no selected frame needs it.
    fn send_packet(&mut self, mut packet: Packet, number: usize) -> Result<()> {
        if self.job.skip_policy == SkipPolicy::GopsAndNonReferenceFrames {
            let discard = match self.job.index.frame_of_packet[number] {
                Some(frame) if self.is_pending(frame) => Discard::Default,
                _ => Discard::NonReference,
            };
            self.decoder.skip_frame(discard);
        }
        // The decoder copies this to the frame, which thereby names its packet.
        packet.set_pts(Some(number as i64));
        let is_zeroed = has_zeroed_region(self.decoder.id(), packet.data().unwrap_or_default());
        let outcome = self.decoder.send_packet(&packet);
        if outcome.is_err() || is_zeroed {
            self.report_corrupt_packet(number)?;
        }
        Ok(())
    }

    /// Takes every frame that the decoder has ready. An error is blamed on the packet `last_sent`.
    fn receive_frames(&mut self, last_sent: usize) -> Result<()> {
        // A broken decoder could report errors for ever.
        for _ in 0..2 * self.max_delay {
            let mut frame = Video::empty();
            match self.decoder.receive_frame(&mut frame) {
                Ok(()) => self.handle_frame(frame)?,
                Err(ffmpeg_next::Error::Eof | ffmpeg_next::Error::Other { errno: EAGAIN }) => break,
                Err(_) => self.report_corrupt_packet(last_sent)?,
            }
        }
        Ok(())
    }

    /// Reports a decoded frame if it is corrupt, and keeps it if it is pending.
    fn handle_frame(&mut self, frame: Video) -> Result<()> {
        let Some(number) = self.identify(&frame) else { return Ok(()) };
        // SAFETY: the frame is alive.
        let error_flags = unsafe { (*frame.as_ptr()).decode_error_flags };
        if frame.is_corrupt() || error_flags != 0 {
            self.report_corrupt_frame(number)?;
        }
        if self.is_pending(number) {
            self.decoded.insert(number, frame);
        }
        self.answer_pending(0)
    }

    /// Returns the number of a decoded frame, unless it is not to be displayed.
    fn identify(&mut self, frame: &Video) -> Option<usize> {
        let index = &self.job.index;
        let packet = frame.pts().and_then(|pts| usize::try_from(pts).ok());
        let indexed_number = packet.and_then(|packet| *index.frame_of_packet.get(packet)?);
        if index.display_order_known {
            return indexed_number;
        }
        let number = self.counter.count(indexed_number, frame.kind() == picture::Type::I);
        if number < index.frames.len() { Some(number) } else { None }
    }

    /// Sends the pending frames in order, up to the first that has not been decoded yet.
    ///
    /// Such a frame is reported as lost instead, if its packet lies before `overdue_before`.
    fn answer_pending(&mut self, overdue_before: usize) -> Result<()> {
        while let Some((&number, later)) = self.pending.split_first() {
            let entry = &self.job.index.frames[number];
            let event = match self.decoded.get(&number) {
                Some(frame) => {
                    let image = self.converter.convert(frame)?;
                    DecodeEvent::Decoded(Frame { time: entry.time, image })
                }
                None if entry.packet < overdue_before => DecodeEvent::Lost(number),
                None => break,
            };
            let is_selected_again = later.first() == Some(&number);
            if !is_selected_again {
                self.decoded.remove(&number);
            }
            self.pending = later;
            self.send_event(event)?;
        }
        Ok(())
    }

    /// Reports the frames of a packet and of the one before, as a failure can surface one packet
    /// late.
    fn report_corrupt_packet(&self, packet: usize) -> Result<()> {
        let suspects = &self.job.index.frame_of_packet[packet.saturating_sub(1)..=packet];
        for &frame in suspects.iter().flatten() {
            self.report_corrupt_frame(frame)?;
        }
        Ok(())
    }

    /// Reports a frame as corrupt, unless it refers to a GOP before this run and so had to fail.
    fn report_corrupt_frame(&self, frame: usize) -> Result<()> {
        if self.job.index.frames[frame].start_packet < self.run_start {
            return Ok(());
        }
        self.send_event(DecodeEvent::Corrupt(frame))
    }

    /// Sends an event, and waits while the queue is full.
    fn send_event(&self, event: DecodeEvent) -> Result<()> {
        self.events.send(event).map_err(|_| VideoError::Interrupted)
    }
}

/// Opens a frame-threaded decoder for the video stream.
fn open_decoder(demuxer: &Demuxer, index: &VideoIndex, threads: usize) -> Result<decoder::Video> {
    let mut context = codec::Context::from_parameters(demuxer.stream().parameters())?;
    let mut threading = threading::Config::kind(threading::Type::Frame);
    threading.count = threads;
    context.set_threading(threading);
    // Otherwise FFmpeg 5 withholds the last frames of a short run that starts in an open GOP.
    context.set_flags(codec::Flags::OUTPUT_CORRUPT);
    // SAFETY: the context is ours, and not yet open.
    let raw = unsafe { &mut *context.as_mut_ptr() };
    raw.max_pixels = (MAX_SIDE * MAX_SIDE) as i64;
    // Left to find this out for itself, the H.264 decoder drops the first B-frames.
    raw.has_b_frames = raw.has_b_frames.max(index.reorder_depth() as i32);
    Ok(context.decoder().video()?)
}

/// Numbers frames as they leave the decoder, for streams whose display order is unknown.
#[derive(Default)]
struct FrameCounter {
    next_number: usize,
    /// The numbers that the index gives to the last few frames, latest first. They are in file
    /// order.
    recent: VecDeque<Option<usize>>,
}

impl FrameCounter {
    /// Returns the number of the next decoded frame, which the index knows as `indexed_number`.
    fn count(&mut self, indexed_number: Option<usize>, is_intra: bool) -> usize {
        // A keyframe is displayed after all that precedes it in the file, and after the later
        // packets that have come out already. That puts the count right where frames were lost.
        if is_intra && let Some(keyframe) = indexed_number {
            let leading = self.recent.iter().flatten().filter(|&&other| other > keyframe).count();
            self.next_number = self.next_number.max(keyframe + leading);
        }
        self.recent.truncate(MAX_REORDER_DISTANCE);
        self.recent.push_front(indexed_number);
        let number = self.next_number;
        self.next_number += 1;
        number
    }
}
