//! Turns wanted frames into the runs of packets that must be decoded.

use std::ops::Range;

use ffmpeg_next::codec::Id;

use crate::demux::Demuxer;
use crate::index::Index;

/// Packets from a keyframe to the last one that a wanted frame needs. Runs are independent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub packets: Range<usize>,
    /// Ascending frame numbers; a frame is listed as often as it is wanted.
    pub frames: Vec<usize>,
}

/// How much a stream lets a reader leave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Skipping {
    /// Whole GOPs, the ends of GOPs, and frames to which no other refers.
    Frames,
    /// Whole GOPs and the ends of GOPs.
    Gops,
    /// Nothing, because frames are known only by counting them.
    Nothing,
}

impl Skipping {
    /// What the codec allows.
    pub fn of(demuxer: &Demuxer) -> Self {
        match demuxer.codec() {
            Id::H264 | Id::MPEG1VIDEO | Id::MPEG2VIDEO => Self::Frames,
            Id::HEVC if has_one_temporal_layer(demuxer) => Self::Frames,
            _ => Self::Gops,
        }
    }

    /// What of that the packets allow.
    pub fn limited_by(self, index: &Index) -> Self {
        if !index.order_known {
            Self::Nothing
        } else if index.packets.iter().any(|entry| entry.second_field) {
            Self::Gops
        } else {
            self
        }
    }
}

/// HEVC's "non-reference" frames may still be referred to from a higher temporal layer.
fn has_one_temporal_layer(demuxer: &Demuxer) -> bool {
    let parameters = demuxer.parameters();
    if parameters.extradata_size < 23 {
        return false;
    }
    // SAFETY: the length was just checked.
    let record = unsafe { std::slice::from_raw_parts(parameters.extradata, 23) };
    record[0] == 1 && (record[21] >> 3) & 7 == 1
}

pub(crate) fn plan(index: &Index, wanted: &[usize], skipping: Skipping) -> Vec<Run> {
    if skipping != Skipping::Nothing || wanted.is_empty() {
        return runs(index, wanted);
    }
    vec![Run { packets: index.frames[0].start..index.packets.len(), frames: wanted.to_vec() }]
}

pub(crate) fn runs(index: &Index, wanted: &[usize]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for &number in wanted {
        let frame = &index.frames[number];
        let rest = index.packets.get(frame.packet + 1).filter(|entry| entry.second_field);
        let mut run = Run {
            packets: frame.start..frame.packet + 1 + rest.iter().len(),
            frames: vec![number],
        };
        while let Some(mut last) = runs.pop_if(|last| run.packets.start < last.packets.end) {
            last.packets.start = last.packets.start.min(run.packets.start);
            last.packets.end = last.packets.end.max(run.packets.end);
            last.frames.append(&mut run.frames);
            run = last;
        }
        runs.push(run);
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::tests::index_of;

    #[test]
    fn runs_end_at_their_last_wanted_packet_and_leave_out_whole_gops() {
        let index = index_of(&[0, 2, 1, 3, 4, 5, 6, 7, 8, 9, 10, 11], &[0, 4, 8]);
        let expected =
            [Run { packets: 0..3, frames: vec![1, 2] }, Run { packets: 8..10, frames: vec![9] }];
        assert_eq!(runs(&index, &[1, 2, 9]), expected);
    }

    #[test]
    fn an_open_gop_joins_two_runs() {
        let index = index_of(&[0, 2, 1, 5, 3, 4, 6], &[0, 3]);
        assert_eq!(runs(&index, &[4, 6]), [Run { packets: 0..7, frames: vec![4, 6] }]);
    }
}
