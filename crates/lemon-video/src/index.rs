//! Lists a video's packets, and works out when each is shown, without decoding any.

use std::sync::atomic::{AtomicBool, Ordering};

use ffmpeg_next::codec::Id;
use ffmpeg_next::packet::Ref;
use ffmpeg_next::{Packet, ffi};

use crate::demux::Demuxer;
use crate::keyframes::KeyframeCheck;
use crate::{Damage, Error, Result};

/// In broadcast-style streams, a longer step than this is a clock reset, not a pause.
const LONGEST_PAUSE: f64 = 10.0;
/// How far the packets may fall short of the header's duration before the file counts as cut off.
const DURATION_SLACK: f64 = 1.0;

/// One packet. Packets are numbered in file order, which is decoding order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub pts: Option<i64>,
    pub dts: Option<i64>,
    pub duration: i64,
    pub position: i64,
    pub key: bool,
    /// Decoded for the sake of others, but cut by an edit list.
    pub hidden: bool,
    pub corrupt: bool,
}

/// One frame. Frames are numbered in display order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shown {
    pub time: f64,
    pub packet: usize,
    /// The keyframe packet at which decoding must start.
    pub start: usize,
    /// Not a B-frame: it is shown after all that is decoded before it.
    pub anchor: bool,
}

#[derive(Debug)]
pub(crate) struct Index {
    pub packets: Vec<Entry>,
    pub frames: Vec<Shown>,
    pub duration: f64,
    /// False when only decoding reveals which packet is shown when, as for H.264 in AVI.
    pub order_known: bool,
    /// Whether a frame may be split over two packets, one a field.
    pub has_fields: bool,
    pub damage: Vec<Damage>,
}

impl Index {
    pub fn scan(demuxer: &mut Demuxer, fps: f64, stop: &AtomicBool) -> Result<Self> {
        let mut packets = Vec::new();
        let mut check = KeyframeCheck::new(demuxer)?;
        while let Some(packet) = demuxer.next_packet()? {
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let corrupt = std::mem::take(&mut demuxer.stumbled) || packet.is_corrupt();
            let key = packet.is_key() && check.as_mut().is_none_or(|c| c.stands_alone(&packet));
            packets.push(entry(&packet, key, corrupt));
        }

        let reorders = demuxer.parameters().video_delay > 0;
        let codec = demuxer.stream().parameters().id();
        let invented_times = demuxer.is_any(&["avi", "asf", "h264", "hevc"])
            && !matches!(codec, Id::MPEG1VIDEO | Id::MPEG2VIDEO);
        let order_known =
            !reorders || (!invented_times && packets.iter().all(|entry| entry.pts.is_some()));
        let clock = Clock {
            tick: f64::from(demuxer.stream().time_base()),
            frame: 1.0 / fps,
            may_reset: demuxer.is_any(&["mpegts", "mpeg"]),
        };
        let mut index = Self::build(packets, order_known, &clock)?;
        index.has_fields = check.is_some_and(|check| check.saw_field);
        if let Some(missing) = missing_tail(demuxer) {
            index.damage.push(Damage { start: index.duration, end: index.duration + missing });
        }
        Ok(index)
    }

    pub fn build(packets: Vec<Entry>, order_known: bool, clock: &Clock) -> Result<Self> {
        let times = clock.display_times(&packets, order_known);
        let first_key = packets.iter().position(|entry| entry.key).unwrap_or(0);
        let (mut key, mut key_before) = (first_key, None);
        let mut latest = f64::NEG_INFINITY;
        let mut frames = Vec::with_capacity(packets.len());
        for (packet, entry) in packets.iter().enumerate().skip(first_key) {
            if entry.key && packet > key {
                (key, key_before) = (packet, Some(key));
            }
            let time = times[packet];
            // In an open GOP, frames shown before their keyframe lean on the GOP before.
            let start = if time < times[key] { key_before } else { Some(key) };
            if let (Some(start), false) = (start, entry.hidden) {
                frames.push(Shown { time, packet, start, anchor: time >= latest });
            }
            latest = latest.max(time);
        }
        frames.sort_by(|a, b| a.time.total_cmp(&b.time));
        let (Some(&first), Some(&last)) = (frames.first(), frames.last()) else {
            return Err(Error::Unreadable("its video stream holds no frames".into()));
        };
        for frame in &mut frames {
            // Whole nanoseconds, so that the frame at one second says 1.0.
            frame.time = ((frame.time - first.time) * 1e9).round() / 1e9;
        }
        let duration = last.time - first.time + clock.length(&packets[last.packet]);
        let mut index =
            Self { packets, frames, duration, order_known, has_fields: false, damage: Vec::new() };
        index.damage = (0..index.frames.len())
            .filter(|&frame| index.packets[index.frames[frame].packet].corrupt)
            .map(|frame| index.spoiled_by(frame))
            .collect();
        Ok(index)
    }

    /// The span that an error in `frame` can reach: up to the next keyframe.
    pub fn spoiled_by(&self, frame: usize) -> Damage {
        let next_key = self.frames[frame + 1..].iter().find(|f| self.packets[f.packet].key);
        Damage { start: self.frames[frame].time, end: next_key.map_or(self.duration, |f| f.time) }
    }
}

fn entry(packet: &Packet, key: bool, corrupt: bool) -> Entry {
    // SAFETY: the packet is alive. ffmpeg-next's flags lack this one.
    let flags = unsafe { (*packet.as_ptr()).flags };
    Entry {
        pts: packet.pts(),
        dts: packet.dts(),
        duration: packet.duration(),
        position: packet.position() as i64,
        key,
        hidden: flags & ffi::AV_PKT_FLAG_DISCARD != 0,
        corrupt,
    }
}

/// The seconds that the header promises and the file does not hold.
fn missing_tail(demuxer: &Demuxer) -> Option<f64> {
    let context = demuxer.context();
    let from_header = ffi::AVDurationEstimationMethod::AVFMT_DURATION_FROM_STREAM;
    let missing = context.duration as f64 / f64::from(ffi::AV_TIME_BASE) - demuxer.reached;
    let promised = context.duration > 0 && context.duration_estimation_method == from_header;
    (promised && missing.is_finite() && missing > DURATION_SLACK).then_some(missing)
}

/// How a stream's timestamps become seconds.
pub(crate) struct Clock {
    pub tick: f64,
    pub frame: f64,
    pub may_reset: bool,
}

impl Clock {
    fn length(&self, entry: &Entry) -> f64 {
        if entry.duration > 0 { entry.duration as f64 * self.tick } else { self.frame }
    }

    /// One time a packet, with gaps in the stamps filled and clock resets taken out.
    fn display_times(&self, packets: &[Entry], order_known: bool) -> Vec<f64> {
        let seconds = |stamp: i64| stamp as f64 * self.tick;
        let mut offset = 0.0;
        let mut expected: Option<f64> = None;
        let mut times = Vec::with_capacity(packets.len());
        for entry in packets {
            let stamp = entry.dts.or(entry.pts).map(|stamp| seconds(stamp) + offset);
            let mut decoded = stamp.or(expected).unwrap_or(0.0);
            if let Some(expected) = expected {
                let step = decoded - expected;
                let reset = self.may_reset && !(-0.5..=LONGEST_PAUSE).contains(&step);
                if reset {
                    (offset, decoded) = (offset - step, expected);
                }
            }
            expected = Some(decoded + self.length(entry));
            let shown = entry.pts.filter(|_| order_known).map(|pts| seconds(pts) + offset);
            let floor = times.last().copied().filter(|_| !order_known).unwrap_or(f64::MIN);
            times.push(shown.unwrap_or(decoded).max(floor));
        }
        times
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const CLOCK: Clock = Clock { tick: 0.1, frame: 0.1, may_reset: true };

    /// An index at 10 fps from display positions in decoding order.
    pub fn index_of(order: &[i64], keys: &[usize]) -> Index {
        let entry = |(number, &pts): (usize, &i64)| Entry {
            pts: Some(pts),
            dts: Some(number as i64),
            key: keys.contains(&number),
            ..Entry::default()
        };
        Index::build(order.iter().enumerate().map(entry).collect(), true, &CLOCK).unwrap()
    }

    #[test]
    fn leading_frames_of_an_open_gop_start_at_the_keyframe_before() {
        let index = index_of(&[0, 2, 1, 5, 3, 4, 6], &[0, 3]);
        let starts: Vec<_> = index.frames.iter().map(|frame| frame.start).collect();
        assert_eq!(starts, [0, 0, 0, 0, 0, 3, 3]);
    }

    #[test]
    fn a_clock_reset_does_not_fold_the_timeline() {
        let entry = |t| Entry { pts: Some(t), dts: Some(t), key: true, ..Entry::default() };
        let index = Index::build([50, 51, 0, 1, 900].map(entry).into(), true, &CLOCK).unwrap();
        let times: Vec<_> = index.frames.iter().map(|frame| frame.time).collect();
        assert_eq!(times, [0.0, 0.1, 0.2, 0.3, 0.4]);
    }
}
