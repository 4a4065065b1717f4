//! Lists a file's packets without decoding any, and finds where some are broken or missing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use ffmpeg_next::{Packet, ffi};

use crate::damage::{DamagedSpan, has_zeroed_region, merge_spans};
use crate::demux::{Demuxer, PacketEntry, StreamAnalysis};
use crate::error::{Result, VideoError};
use crate::file::{SharedFile, VideoFile};
use crate::h264::H264Parser;
use crate::index::VideoIndex;
use crate::media_info::VideoInfo;
use crate::timestamps::StreamClock;

/// The seconds by which the packets may fall short of the stated duration in an untruncated file.
const MAX_DURATION_SHORTFALL: f64 = 1.0;
/// The most bytes that a container puts between two packets.
const MAX_CONTAINER_OVERHEAD: i64 = 128;
/// The most that the tables at the end of a fragmented MP4 take, as a fraction of the rest.
const MAX_FRAGMENT_TABLE_FRACTION: f64 = 0.03;
/// The most bytes in one of the empty placeholder frames that DivX and Xvid flag as keyframes.
const MAX_PLACEHOLDER_BYTES: usize = 8;

/// What a video's packets show, which holds even where its header is wrong.
#[derive(Clone, Debug)]
pub struct VideoContents {
    /// The number of frames that are displayed.
    pub frames: usize,
    /// The number of places at which decoding can start.
    pub keyframes: usize,
    /// The length in seconds.
    pub duration: f64,
    /// The spans that can be seen to be missing or broken without decoding.
    pub damage: Vec<DamagedSpan>,
}

/// Reads every packet of a video, decodes none, and summarises them.
pub fn scan_contents(video_file: &VideoFile, stop: &AtomicBool) -> Result<VideoContents> {
    let demuxer = Demuxer::open(&SharedFile::open(video_file)?, StreamAnalysis::Minimal)?;
    let fps = VideoInfo::from_demuxer(&demuxer)?.fps;
    let index = index_from_packets(demuxer, fps, stop)?;
    Ok(VideoContents {
        frames: index.frames.len(),
        keyframes: index.packets.iter().filter(|packet| packet.is_keyframe).count(),
        duration: index.duration,
        damage: merge_spans(index.damage),
    })
}

/// Indexes a video from its MP4 tables where those suffice, and otherwise by reading every packet.
pub(crate) fn index_video(mut demuxer: Demuxer, fps: f64, stop: &AtomicBool) -> Result<VideoIndex> {
    if !has_complete_mp4_tables(&demuxer) {
        return index_from_packets(demuxer, fps, stop);
    }
    demuxer.ignore_other_streams();
    demuxer.add_flags(ffi::AVFMT_FLAG_NOPARSE | ffi::AVFMT_FLAG_NOFILLIN);
    demuxer.file.fake_further_reads();
    let packets = list_packets(&mut demuxer, stop, |_, _, _| {})?;

    let keyframes_are_real = has_real_keyframes(&demuxer, &packets)?;
    let all_were_listed = demuxer.packet_table().count() <= packets.len();
    if !keyframes_are_real || !all_were_listed {
        let reopened = Demuxer::open(&demuxer.file, StreamAnalysis::Minimal)?;
        return index_from_packets(reopened, fps, stop);
    }
    build_index(&demuxer, packets, fps)
}

/// Returns whether the file is an MP4 whose tables describe packets that are all in the file.
fn has_complete_mp4_tables(demuxer: &Demuxer) -> bool {
    // MPEG-1 and -2 need their parser to fill in timestamps.
    if !is_unfragmented_mp4(demuxer) || demuxer.is_mpeg_1_or_2() {
        return false;
    }
    let file_length = demuxer.file.length as i64;
    demuxer.packet_table().all(|entry| entry.pos + i64::from(entry.size()) <= file_length)
}

/// Returns whether the file is an MP4 or MOV with one set of tables. A fragmented one declares no
/// frames.
fn is_unfragmented_mp4(demuxer: &Demuxer) -> bool {
    demuxer.container_is(&["mov"]) && demuxer.stream().frames() > 0
}

/// Returns whether the packets that the tables flag as keyframes are whole intra frames.
///
/// An encoder treats all its keyframes alike, so two of them are parsed.
fn has_real_keyframes(demuxer: &Demuxer, packets: &[PacketEntry]) -> Result<bool> {
    let Some(mut parser) = H264Parser::for_stream(demuxer)? else { return Ok(true) };
    let keyframes: Vec<_> = packets.iter().filter(|packet| packet.is_keyframe).copied().collect();
    let mut all_are_real = true;
    for number in [1, keyframes.len() / 2] {
        let Some(mut entry) = keyframes.get(number).copied() else { continue };
        let bytes = demuxer.file.bytes_at(entry.position as u64, entry.size)?;
        parser.correct(&Packet::copy(&bytes), &mut entry);
        if !entry.is_keyframe || parser.saw_field {
            all_are_real = false;
        }
    }
    Ok(all_are_real)
}

/// Indexes a video by reading every packet, which also finds damage.
fn index_from_packets(mut demuxer: Demuxer, fps: f64, stop: &AtomicBool) -> Result<VideoIndex> {
    let mut h264_parser = H264Parser::for_stream(&demuxer)?;
    let codec = demuxer.codec();
    let resyncs_silently = demuxer.container_is(&["matroska", "asf", "mpeg", "mxf", "flv"]);
    let mut packets = list_packets(&mut demuxer, stop, |demuxer, packet, entry| {
        if packet.size() <= MAX_PLACEHOLDER_BYTES {
            entry.is_keyframe = false;
        }
        if let Some(parser) = &mut h264_parser {
            parser.correct(packet, entry);
        }
        let had_read_error = demuxer.take_read_error();
        entry.is_corrupt = had_read_error
            || packet.is_corrupt()
            || has_zeroed_region(codec, packet.data().unwrap_or_default());
        if resyncs_silently {
            entry.follows_skipped_bytes = demuxer.take_max_skipped_bytes() > MAX_CONTAINER_OVERHEAD;
        }
    })?;
    if demuxer.container_is(&["avi"]) {
        correct_avi_timestamps(&demuxer, &mut packets);
    }
    if demuxer.container_is(&["mpegts"]) {
        widen_transport_errors(&mut packets, demuxer.file.length);
    }
    let mut index = build_index(&demuxer, packets, fps)?;
    if let Some(truncated) = truncated_seconds(&demuxer, index.duration) {
        let mut span = index.span_spoiled_by(index.frames.len() - 1);
        span.end += truncated;
        index.damage.push(span);
    }
    Ok(index)
}

/// Returns an entry for each remaining packet, as `inspect` has corrected it.
fn list_packets(
    demuxer: &mut Demuxer,
    stop: &AtomicBool,
    mut inspect: impl FnMut(&mut Demuxer, &Packet, &mut PacketEntry),
) -> Result<Vec<PacketEntry>> {
    let mut packets: Vec<PacketEntry> = Vec::new();
    while let Some(packet) = demuxer.next_packet()? {
        if stop.load(Ordering::Relaxed) {
            return Err(VideoError::Interrupted);
        }
        let mut entry = PacketEntry::from_packet(&packet);
        inspect(demuxer, &packet, &mut entry);
        if entry.is_second_field
            && let Some(first_field) = packets.last_mut()
        {
            first_field.duration += entry.duration;
        }
        packets.push(entry);
    }
    Ok(packets)
}

/// Puts listed packets on a timeline, by the clock that suits their container.
fn build_index(demuxer: &Demuxer, mut packets: Vec<PacketEntry>, fps: f64) -> Result<VideoIndex> {
    if is_unfragmented_mp4(demuxer) && packets.iter().any(|packet| packet.pts != packet.dts) {
        // With B-frames the table does not say how long a frame is shown. FFmpeg 8 gives the time
        // to the next packet's decoding instead, and older releases give none.
        for packet in &mut packets {
            packet.duration = 0;
        }
    }
    let clock = StreamClock {
        time_base: demuxer.time_base(),
        default_frame_duration: 1.0 / fps,
        is_broadcast: demuxer.container_is(&["mpegts", "mpeg"]),
        display_order_known: is_display_order_known(demuxer, &packets),
    };
    VideoIndex::build(packets, &clock)
}

/// Returns whether the packets' timestamps tell the order in which their frames are displayed.
fn is_display_order_known(demuxer: &Demuxer, packets: &[PacketEntry]) -> bool {
    let reorders_frames = demuxer.codec_parameters().video_delay > 0;
    if !reorders_frames {
        return true;
    }
    // These containers store no presentation times, and FFmpeg infers them only for MPEG-1 and -2.
    if demuxer.container_is(&["avi", "asf", "h264", "hevc"]) && !demuxer.is_mpeg_1_or_2() {
        return false;
    }
    packets.iter().all(|packet| packet.pts.is_some() || packet.is_second_field)
}

/// Marks the packets of an MPEG-TS file that may be corrupt though FFmpeg does not flag them.
///
/// Its parser reports a transport error up to two packets early, and a cut in mid-block not at all.
fn widen_transport_errors(packets: &mut [PacketEntry], file_length: u64) {
    const TRANSPORT_BLOCK_BYTES: [u64; 3] = [188, 192, 204];
    // Backwards, so that a new mark does not spread further.
    for number in (0..packets.len()).rev() {
        let earlier = &packets[number.saturating_sub(2)..number];
        if earlier.iter().any(|packet| packet.is_corrupt) {
            packets[number].is_corrupt = true;
        }
    }
    let ends_on_a_block =
        TRANSPORT_BLOCK_BYTES.iter().any(|&size| file_length.is_multiple_of(size));
    if !ends_on_a_block && let Some(last) = packets.last_mut() {
        last.is_corrupt = true;
    }
}

/// Takes an AVI file's timestamps from its table.
///
/// FFmpeg's timestamps count the packets that were read, so after lost packets they run early.
fn correct_avi_timestamps(demuxer: &Demuxer, packets: &mut [PacketEntry]) {
    const CHUNK_HEADER_BYTES: i64 = 8;
    let table = demuxer.packet_table();
    let dts_by_position: HashMap<_, _> =
        table.map(|entry| (entry.pos + CHUNK_HEADER_BYTES, entry.timestamp)).collect();
    let mut shift = 0;
    for packet in packets {
        if let Some(dts) = packet.dts
            && let Some(listed_dts) = dts_by_position.get(&packet.position)
        {
            let new_shift = listed_dts - dts;
            packet.follows_skipped_bytes = new_shift > shift;
            shift = new_shift;
        }
        packet.dts = packet.dts.map(|dts| dts + shift);
        packet.pts = packet.pts.map(|pts| pts + shift);
    }
}

/// Returns the seconds that the header promises and the file does not hold, if it is truncated.
fn truncated_seconds(demuxer: &Demuxer, scanned_duration: f64) -> Option<f64> {
    let promised_end = promised_end_time(demuxer, scanned_duration)?;
    let missing = promised_end - demuxer.latest_time;
    let is_truncated =
        promised_end > 0.0 && missing.is_finite() && missing > MAX_DURATION_SHORTFALL;
    if is_truncated { Some(missing) } else { None }
}

/// Returns the time at which the file should end, in the container's seconds, if anything tells.
fn promised_end_time(demuxer: &Demuxer, scanned_duration: f64) -> Option<f64> {
    let stream = demuxer.stream();
    let file_length = demuxer.file.length;
    if demuxer.container_is(&["avi"]) {
        return Some(stream.frames() as f64 * demuxer.time_base());
    }
    if demuxer.container_is(&["mov"]) && stream.frames() == 0 {
        // For FFmpeg, a fragmented MP4 ends at its first broken fragment. Its size tells what is
        // left.
        let read_bytes = demuxer.end_position?.max(1) as f64;
        let unread_bytes = file_length as f64 - read_bytes;
        if unread_bytes <= MAX_FRAGMENT_TABLE_FRACTION * read_bytes {
            return None;
        }
        return Some(demuxer.latest_time + scanned_duration * unread_bytes / read_bytes);
    }
    if let Some(stated_length) = asf_stated_length(demuxer)
        && stated_length > file_length
    {
        // FFmpeg drops the duration of an ASF file that is too short for it.
        return Some(scanned_duration * stated_length as f64 / file_length as f64);
    }
    if demuxer.container_is(&["mov", "mxf"]) {
        return Some(stream.duration() as f64 * demuxer.time_base());
    }
    let context = demuxer.format_context();
    let from_bitrate = ffi::AVDurationEstimationMethod::AVFMT_DURATION_FROM_BITRATE;
    let is_estimated = context.duration_estimation_method == from_bitrate;
    if demuxer.container_is(&["matroska", "asf", "flv"]) && !is_estimated {
        return Some(context.duration as f64 / f64::from(ffi::AV_TIME_BASE));
    }
    None
}

/// Returns the file size that an ASF header states, or `None` for other containers.
fn asf_stated_length(demuxer: &Demuxer) -> Option<u64> {
    /// The start of the GUID of the File Properties object, whose bytes 40 to 48 are the size.
    const FILE_PROPERTIES: [u8; 8] = [0xa1, 0xdc, 0xab, 0x8c, 0x47, 0xa9, 0xcf, 0x11];
    if !demuxer.container_is(&["asf"]) {
        return None;
    }
    let header = demuxer.file.bytes_at(0, 4096).ok()?;
    let object = header.windows(48).find(|object| object.starts_with(&FILE_PROPERTIES))?;
    object.last_chunk().copied().map(u64::from_le_bytes)
}
