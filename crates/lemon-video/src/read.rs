//! Defines the public readers. Each checks its arguments, indexes the file, selects frames and
//! decodes.

use std::sync::atomic::AtomicBool;

use crate::damage::DamagedSpan;
use crate::decode::{DecodeJob, Frame};
use crate::decode_plan::{SkipPolicy, plan_runs};
use crate::decode_stream::DecodeStream;
use crate::demux::{Demuxer, StreamAnalysis};
use crate::error::{InvalidRead, MAX_FRAMES, MAX_SIDE, Result, VideoError};
use crate::file::{SharedFile, VideoFile};
use crate::frame_selection::{TIME_EPSILON, select_all_frames, select_frames};
use crate::index::VideoIndex;
use crate::media_info::VideoInfo;
use crate::scan::index_video;

/// The packets in the longest GOP that may be decoded without deblocking.
const MAX_GOP_WITHOUT_DEBLOCKING: usize = 64;

/// The settings that all readers have in common.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// The size of the returned images. By default it is the size at which the video is displayed.
    pub size: Option<(usize, usize)>,
    /// The seconds by which a frame may miss its requested time, if that makes it cheaper to
    /// decode.
    pub tolerance: f64,
    /// The number of threads. By default it is one for each core, or fewer if the frames are large.
    pub threads: Option<usize>,
    /// Whether to leave out H.264's deblocking filter, whose work shrinking mostly hides.
    ///
    /// The error grows until the next keyframe, so a video with long GOPs is deblocked anyway.
    pub skip_deblocking: bool,
}

impl ReadOptions {
    /// Fails if a setting is out of range.
    fn check(&self) -> Result<()> {
        if let Some((width, height)) = self.size
            && (width.min(height) == 0 || width.max(height) > MAX_SIDE)
        {
            return Err(InvalidRead::SizeOutOfRange(width, height).into());
        }
        if self.tolerance < 0.0 || self.tolerance.is_nan() {
            return Err(InvalidRead::ToleranceOutOfRange(self.tolerance).into());
        }
        if self.threads == Some(0) {
            return Err(InvalidRead::NoThreads.into());
        }
        Ok(())
    }
}

/// Starts reading `fps` frames per second, from the first frame on.
pub fn sample_frames(
    video_file: &VideoFile,
    fps: f64,
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<DecodeStream> {
    if fps <= 0.0 || !fps.is_finite() {
        return Err(InvalidRead::FpsOutOfRange(fps).into());
    }
    let video = IndexedVideo::open(video_file, options, stop)?;
    let duration = video.index.duration;
    let count = ((duration - TIME_EPSILON) * fps).ceil().max(1.0);
    if count > MAX_FRAMES as f64 {
        return Err(VideoError::TooManyFrames { duration, fps });
    }
    let times: Vec<_> = (0..count as usize).map(|number| number as f64 / fps).collect();
    // A time for which no distinct frame is left is passed over.
    let selected: Vec<_> =
        select_frames(&video.index, &times, options.tolerance).into_iter().flatten().collect();
    Ok(video.decode(&selected))
}

/// Starts reading one frame for each of the ascending `times`.
pub fn stream_frames(
    video_file: &VideoFile,
    times: &[f64],
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<DecodeStream> {
    if !times.is_sorted() {
        return Err(InvalidRead::TimesNotAscending.into());
    }
    IndexedVideo::open(video_file, options, stop)?.decode_at(times)
}

/// Reads one frame for each of `times`, in the order given, and returns them with the damage met.
///
/// It fails if one of those frames is lost.
pub fn frames_at(
    video_file: &VideoFile,
    times: &[f64],
    options: &ReadOptions,
    stop: &AtomicBool,
) -> Result<(Vec<Frame>, Vec<DamagedSpan>)> {
    let mut positions: Vec<_> = (0..times.len()).collect();
    positions.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    let ascending_times: Vec<_> = positions.iter().map(|&position| times[position]).collect();
    let mut stream = IndexedVideo::open(video_file, options, stop)?.decode_at(&ascending_times)?;

    let mut frames = Vec::with_capacity(times.len());
    for (position, outcome) in positions.into_iter().zip(stream.collect_remaining(stop)?) {
        let frame = outcome.map_err(|lost| VideoError::FrameLost { time: lost.time })?;
        frames.push((position, frame));
    }
    frames.sort_by_key(|&(position, _)| position);
    let frames = frames.into_iter().map(|(_, frame)| frame).collect();
    Ok((frames, stream.damage()))
}

/// A file that has been indexed, and none of which has been decoded yet.
pub(crate) struct IndexedVideo {
    file: SharedFile,
    info: VideoInfo,
    /// The file's packets and frames.
    pub index: VideoIndex,
    skip_policy: SkipPolicy,
    options: ReadOptions,
}

impl IndexedVideo {
    /// Checks the options, opens the file and indexes it.
    pub fn open(video_file: &VideoFile, options: &ReadOptions, stop: &AtomicBool) -> Result<Self> {
        options.check()?;
        let file = SharedFile::open(video_file)?;
        // Only the default size depends on the pixel aspect ratio.
        let analysis = match options.size {
            Some(_) => StreamAnalysis::Minimal,
            None => StreamAnalysis::Full,
        };
        let demuxer = Demuxer::open(&file, analysis)?;
        let info = VideoInfo::from_demuxer(&demuxer)?;
        let codec_policy = SkipPolicy::for_codec(&demuxer);
        let index = index_video(demuxer, info.fps, stop)?;
        let skip_policy = codec_policy.limited_by(&index);
        Ok(Self { file, info, index, skip_policy, options: *options })
    }

    /// Starts decoding one frame for each of the ascending `times`.
    fn decode_at(self, times: &[f64]) -> Result<DecodeStream> {
        let duration = self.index.duration;
        let valid_times = 0.0..=duration + TIME_EPSILON;
        if let Some(&time) = times.iter().find(|time| !valid_times.contains(time)) {
            return Err(InvalidRead::TimeOutsideVideo { time, duration }.into());
        }
        let selected = select_all_frames(&self.index, times, self.options.tolerance)
            .ok_or(InvalidRead::TooFewDistinctFrames)?;
        Ok(self.decode(&selected))
    }

    /// Starts decoding the frames with the ascending numbers `selected`.
    pub fn decode(self, selected: &[usize]) -> DecodeStream {
        let Self { file, info, index, skip_policy, options } = self;
        let mut gops = index.packets.split(|packet| packet.is_keyframe);
        let has_short_gops = gops.all(|gop| gop.len() < MAX_GOP_WITHOUT_DEBLOCKING);
        let job = DecodeJob {
            skips_deblocking: options.skip_deblocking && info.codec == "h264" && has_short_gops,
            runs: plan_runs(&index, selected, skip_policy),
            size: options.size.unwrap_or((info.width, info.height)),
            orientation: info.orientation,
            stop: AtomicBool::new(false),
            file,
            index,
            skip_policy,
        };
        DecodeStream::start(job, options.threads, info.width * info.height)
    }
}
