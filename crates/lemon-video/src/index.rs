//! A video's packets, and the frames that they become.

use crate::clock::{Clock, REORDER_REACH};
use crate::{Damage, Error, Result};

/// One packet. Packets are numbered in file order, which is decoding order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub pts: Option<i64>,
    pub dts: Option<i64>,
    pub duration: i64,
    pub position: i64,
    pub size: usize,
    pub key: bool,
    /// Decoded for the sake of others, but cut by an edit list.
    pub hidden: bool,
    /// The rest of the frame that the packet before began.
    pub second_field: bool,
    pub corrupt: bool,
    /// The demuxer passed over bytes to get here. With a gap in time, that means lost packets.
    pub after_skip: bool,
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
    /// The frame that each packet becomes, if it is shown.
    pub frame_of: Vec<Option<usize>>,
    pub duration: f64,
    /// The median time from one frame to the next.
    usual_step: f64,
    /// See [`Clock::order_known`].
    pub order_known: bool,
    pub damage: Vec<Damage>,
}

impl Index {
    pub fn build(packets: Vec<Entry>, clock: &Clock) -> Result<Self> {
        let mut frames = shown_frames(&packets, &clock.display_times(&packets));
        let (Some(&first), Some(&last)) = (frames.first(), frames.last()) else {
            return Err(Error::Unreadable("its video stream holds no frames".into()));
        };
        let mut frame_of = vec![None; packets.len()];
        for (number, frame) in frames.iter_mut().enumerate() {
            frame.time = tidy(frame.time - first.time);
            frame_of[frame.packet] = Some(number);
        }
        let mut steps: Vec<_> = frames.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
        steps.sort_by(f64::total_cmp);
        let mut index = Self {
            usual_step: steps.get(steps.len() / 2).copied().unwrap_or(clock.frame),
            duration: tidy(last.time - first.time + clock.length(&packets[last.packet])),
            order_known: clock.order_known,
            damage: Vec::new(),
            packets,
            frames,
            frame_of,
        };
        index.damage = (0..index.frames.len()).filter_map(|f| index.damage_at(f)).collect();
        Ok(index)
    }

    fn damage_at(&self, frame: usize) -> Option<Damage> {
        let packet = self.frames[frame].packet;
        let entry = &self.packets[packet];
        let gap_follows = self.frames.get(frame + 1).is_some_and(|next| {
            let between = packet.min(next.packet)..=packet.max(next.packet);
            self.is_gap(&self.frames[frame], next)
                && self.packets[between].iter().skip(1).any(|entry| entry.after_skip)
        });
        (entry.corrupt || gap_follows).then(|| self.spoiled_by(frame))
    }

    /// The span that an error in `frame` can reach: from the B-frames before it that lean on it or
    /// are missing, to the next keyframe.
    pub fn spoiled_by(&self, frame: usize) -> Damage {
        let Shown { time, packet, .. } = self.frames[frame];
        let mut before = self.frames[frame.saturating_sub(REORDER_REACH)..=frame].windows(2);
        let start = before.find(|pair| pair[0].packet > packet || self.is_gap(&pair[0], &pair[1]));
        let clean = |other: &&Shown| other.packet > packet && self.packets[other.packet].key;
        Damage {
            start: start.map_or(time, |pair| pair[0].time),
            end: self.frames[frame..].iter().find(clean).map_or(self.duration, |key| key.time),
        }
    }

    fn is_gap(&self, frame: &Shown, next: &Shown) -> bool {
        next.time - frame.time > 1.5 * self.usual_step
    }

    /// The most frames that a decoder must hold back to restore display order.
    pub fn reorder_depth(&self) -> usize {
        let waiting = |(packet, frame): (usize, &Option<usize>)| {
            let earlier = &self.frame_of[packet.saturating_sub(16)..packet];
            frame.map_or(0, |_| earlier.iter().filter(|&other| other > frame).count())
        };
        self.frame_of.iter().enumerate().map(waiting).max().unwrap_or(0)
    }
}

/// Whole nanoseconds, so that the frame at one second says 1.0.
fn tidy(seconds: f64) -> f64 {
    (seconds * 1e9).round() / 1e9
}

/// The frames that can be decoded and are not cut, in display order.
fn shown_frames(packets: &[Entry], times: &[f64]) -> Vec<Shown> {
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
        if let (Some(start), false) = (start, entry.hidden || entry.second_field) {
            frames.push(Shown { time, packet, start, anchor: time >= latest });
        }
        latest = latest.max(time);
    }
    frames.sort_by(|a, b| a.time.total_cmp(&b.time));
    frames
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// An index at 10 fps from display positions in decoding order.
    pub fn index_of(order: &[i64], keys: &[usize]) -> Index {
        let entry =
            |(n, &pts)| Entry { pts: Some(pts), key: keys.contains(&n), ..Entry::default() };
        let clock = Clock { tick: 0.1, frame: 0.1, broadcast: false, order_known: true };
        Index::build(order.iter().enumerate().map(entry).collect(), &clock).unwrap()
    }

    #[test]
    fn leading_frames_of_an_open_gop_start_at_the_keyframe_before() {
        let index = index_of(&[0, 2, 1, 5, 3, 4, 6], &[0, 3]);
        let starts: Vec<_> = index.frames.iter().map(|frame| frame.start).collect();
        assert_eq!(starts, [0, 0, 0, 0, 0, 3, 3]);
    }

    #[test]
    fn a_pyramid_of_b_frames_holds_two_frames_back() {
        assert_eq!(index_of(&[0, 4, 2, 1, 3], &[0]).reorder_depth(), 2);
    }
}
