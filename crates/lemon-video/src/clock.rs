//! Turns a stream's timestamps, as recorders really write them, into one steady timeline.

use crate::index::Entry;

/// In broadcast-style streams, a longer step than this is a clock reset, not a pause.
const LONGEST_PAUSE: f64 = 10.0;
/// No encoder shows a frame further than this many packets from where it is decoded.
pub(crate) const REORDER_REACH: usize = 40;

pub(crate) struct Clock {
    /// Seconds a timestamp unit.
    pub tick: f64,
    /// Seconds a frame, for packets that do not say.
    pub frame: f64,
    /// MPEG-TS and -PS, whose clock may jump at any packet.
    pub broadcast: bool,
    /// False when only decoding reveals which packet is shown when, as for H.264 in AVI.
    pub order_known: bool,
}

impl Clock {
    pub fn length(&self, entry: &Entry) -> f64 {
        if entry.duration > 0 { entry.duration as f64 * self.tick } else { self.frame }
    }

    /// One time a packet: absent and wild stamps are replaced, and clock resets are taken out.
    pub fn display_times(&self, packets: &[Entry]) -> Vec<f64> {
        let stamp = |e: &Entry| if self.order_known { e.pts.or(e.dts) } else { e.dts.or(e.pts) };
        let stamps: Vec<_> = packets.iter().map(stamp).collect();
        let mut times = Vec::with_capacity(packets.len());
        // The latest time so far, and when the frame shown at that time ends.
        let (mut latest, mut next) = (f64::NEG_INFINITY, 0.0);
        let mut offset = 0.0;
        for (number, entry) in packets.iter().enumerate() {
            if entry.second_field {
                times.push(times.last().copied().unwrap_or(next));
                continue;
            }
            let believed = stamps[number].filter(|_| !is_wild(&stamps, number, entry.key));
            let mut time = believed.map_or(next, |stamp| stamp as f64 * self.tick + offset);
            // A keyframe is never shown before a frame that was decoded earlier.
            let fell_back = time < latest && (entry.key || !self.order_known);
            let leapt = self.broadcast && number > 0 && (time - next).abs() > LONGEST_PAUSE;
            if fell_back || leapt {
                (offset, time) = (offset + next - time, next);
            }
            if time >= latest {
                (latest, next) = (time, time + self.length(entry));
            }
            times.push(time);
        }
        times
    }
}

/// Whether a stamp repeats the one before, or is a lone one far out of line.
fn is_wild(stamps: &[Option<i64>], number: usize, key: bool) -> bool {
    let stamp = stamps[number];
    let before = &stamps[number.saturating_sub(REORDER_REACH)..number];
    let after = &stamps[number + 1..stamps.len().min(number + 1 + REORDER_REACH)];
    let Some(&previous) = before.last() else { return false };
    let all_above = |stamps: &[Option<i64>], floor| stamps.iter().all(|&other| other > floor);
    let too_late = after.len() == REORDER_REACH
        && after.iter().all(|&other| other < stamp)
        && all_above(after, before[0]);
    let too_early = !key && before.len() == REORDER_REACH && all_above(before, stamp);
    // After a reset the stamps that follow are early too.
    stamp == previous || too_late || (too_early && all_above(after, before[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frame numbers that a run of stamps comes to, with a keyframe every 50 packets.
    fn timeline(stamps: impl IntoIterator<Item = Option<i64>>, broadcast: bool) -> Vec<i64> {
        let entry = |(n, pts): (usize, _)| Entry { pts, key: n % 50 == 0, ..Entry::default() };
        let packets: Vec<_> = stamps.into_iter().enumerate().map(entry).collect();
        let times =
            Clock { tick: 0.5, frame: 0.5, broadcast, order_known: true }.display_times(&packets);
        times.iter().map(|time| ((time - times[0]) * 2.0).round() as i64).collect()
    }

    #[test]
    fn broken_stamps_give_a_steady_timeline() {
        let cases: [fn(i64) -> Option<i64>; 6] = [
            |n| Some(n % 100),
            |n| (n % 7 == 0).then_some(n),
            |n| Some(if n == 60 { 99_999 } else { n }),
            |n| Some(if n == 60 { 0 } else { n }),
            |n| Some(if n == 60 { 59 } else { n }),
            |_| Some(5),
        ];
        for (case, stamp) in cases.iter().enumerate() {
            assert_eq!(timeline((0..200).map(stamp), false), Vec::from_iter(0..200), "case {case}");
        }
    }

    #[test]
    fn a_long_pause_is_real_except_in_a_broadcast_stream() {
        let stamps = [0, 1, 900, 901].map(Some);
        assert_eq!(timeline(stamps, false), [0, 1, 900, 901]);
        assert_eq!(timeline(stamps, true), [0, 1, 2, 3]);
    }
}
