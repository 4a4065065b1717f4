//! Picks the frame that answers each wanted time.

use std::ops::Range;

use crate::index::Index;
use crate::plan::runs;

/// Absorbs rounding, so that asking for a frame's own time gives that frame.
const EPSILON: f64 = 1e-6;

/// One frame for each of the ascending `times`.
///
/// Without a tolerance it is the frame on screen. With one it is the cheapest frame in reach that
/// no other time has taken, or `None` if there is no such frame.
pub(crate) fn choose(index: &Index, times: &[f64], tolerance: f64) -> Vec<Option<usize>> {
    if tolerance == 0.0 {
        return times.iter().map(|&time| Some(on_screen(index, time))).collect();
    }
    let windows: Vec<_> = times.iter().map(|&time| window(index, time, tolerance)).collect();
    let mut picks = cheapest(index, times, &windows);
    recentre(index, times, &windows, &mut picks);
    picks
}

fn on_screen(index: &Index, time: f64) -> usize {
    index.frames.partition_point(|frame| frame.time <= time + EPSILON).saturating_sub(1)
}

/// The frames within `tolerance`; where there are none, the one on screen.
fn window(index: &Index, time: f64, tolerance: f64) -> Range<usize> {
    let start = index.frames.partition_point(|frame| frame.time < time - tolerance);
    let end = index.frames.partition_point(|frame| frame.time <= time + tolerance);
    if start < end { start..end } else { on_screen(index, time)..on_screen(index, time) + 1 }
}

/// Takes, time after time, the frame that adds the least decoding to what is already planned.
fn cheapest(index: &Index, times: &[f64], windows: &[Range<usize>]) -> Vec<Option<usize>> {
    // B-frames are mostly skipped, so the anchors on the way are what a frame costs.
    let mut anchors_before = vec![0; index.packets.len() + 1];
    for frame in index.frames.iter().filter(|frame| frame.anchor) {
        anchors_before[frame.packet + 1] = 1;
    }
    for packet in 0..index.packets.len() {
        anchors_before[packet + 1] += anchors_before[packet];
    }
    // Each time must leave a frame for every later one.
    let mut ends: Vec<_> = windows.iter().map(|window| window.end).collect();
    for i in (1..ends.len()).rev() {
        ends[i - 1] = ends[i - 1].min(ends[i].saturating_sub(1));
    }

    let (mut unused, mut decoded_to) = (0, 0);
    let mut picks = Vec::with_capacity(times.len());
    for ((&time, window), end) in times.iter().zip(windows).zip(ends) {
        let start = window.start.max(unused);
        let cost = |&number: &usize| {
            let frame = &index.frames[number];
            let from = frame.start.max(decoded_to).min(frame.packet + 1);
            let anchors: usize = anchors_before[frame.packet + 1] - anchors_before[from];
            (anchors + usize::from(!frame.anchor), distance(index, number, time))
        };
        let pick = (start..end.max(start + 1).min(window.end)).min_by_key(cost);
        if let Some(pick) = pick {
            unused = pick + 1;
            decoded_to = decoded_to.max(index.frames[pick].packet + 1);
        }
        picks.push(pick);
    }
    picks
}

/// Moves each pick towards its time, among the frames that are decoded anyway.
fn recentre(index: &Index, times: &[f64], windows: &[Range<usize>], picks: &mut [Option<usize>]) {
    let mut decoded = vec![false; index.packets.len()];
    for run in runs(index, &picks.iter().flatten().copied().collect::<Vec<_>>()) {
        decoded[run.packets].fill(true);
    }
    let mut taken_from = usize::MAX;
    for i in (0..picks.len()).rev() {
        let Some(pick) = picks[i] else { continue };
        let free = (pick + 1..windows[i].end.min(taken_from))
            .filter(|&frame| index.frames[frame].anchor && decoded[index.frames[frame].packet]);
        picks[i] = [pick].into_iter().chain(free).min_by_key(|&f| distance(index, f, times[i]));
        taken_from = picks[i].unwrap_or(pick);
    }
}

/// In microseconds, which can be ordered.
fn distance(index: &Index, frame: usize, time: f64) -> u64 {
    ((index.frames[frame].time - time).abs() * 1e6).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::tests::index_of;

    fn plain(frames: i64, keys: &[usize]) -> Index {
        index_of(&(0..frames).collect::<Vec<_>>(), keys)
    }

    #[test]
    fn exact_times_give_the_frame_on_screen() {
        let picks = choose(&plain(10, &[0]), &[0.0, 0.29, 0.3, 0.95], 0.0);
        assert_eq!(picks, [0, 2, 3, 9].map(Some));
    }

    #[test]
    fn a_keyframe_in_reach_is_preferred() {
        assert_eq!(choose(&plain(40, &[0, 13, 27]), &[1.0, 3.0], 0.5), [13, 27].map(Some));
    }

    #[test]
    fn frames_on_the_way_stay_at_their_times() {
        let picks = choose(&plain(40, &[0]), &[0.0, 1.0, 2.0, 3.0], 0.5);
        assert_eq!(picks, [0, 10, 20, 25].map(Some));
    }

    #[test]
    fn no_frame_is_given_twice_and_none_is_wasted() {
        assert_eq!(choose(&plain(3, &[0, 2]), &[0.2; 3], 1.0), [0, 1, 2].map(Some));
        assert_eq!(choose(&plain(2, &[0]), &[0.1; 3], 1.0), [Some(0), Some(1), None]);
    }
}
