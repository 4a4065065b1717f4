//! Lists a file's packets without decoding any, and notes where some are broken or missing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use ffmpeg_next::packet::Ref;
use ffmpeg_next::{Packet, ffi};

use crate::clock::Clock;
use crate::demux::{Demuxer, Depth};
use crate::holes::has_hole;
use crate::index::{Entry, Index};
use crate::keyframes::KeyframeCheck;
use crate::{Damage, Error, Result};

/// How far the packets may fall short of the header's duration before the file counts as cut off.
const DURATION_SLACK: f64 = 1.0;
/// More bytes than a container puts between two packets.
const OVERHEAD: i64 = 128;
/// The most that the tables at the end of a fragmented MP4 take, as a share of the rest.
const FRAGMENT_TABLES: f64 = 0.03;
const PLACEHOLDER: usize = 8;

/// From the container's tables, if they say all that is needed; otherwise as [`thorough`].
pub(crate) fn quick(mut demuxer: Demuxer, fps: f64, stop: &AtomicBool) -> Result<Index> {
    let in_file = |entry: ffi::AVIndexEntry| {
        entry.pos + i64::from(entry.size()) <= demuxer.source.length as i64
    };
    if !is_tabled_mp4(&demuxer) || demuxer.is_mpeg_1_or_2() || !demuxer.table().all(in_file) {
        return thorough(demuxer, fps, stop);
    }
    demuxer.ignore_other_streams();
    demuxer.set_flags(ffi::AVFMT_FLAG_NOPARSE | ffi::AVFMT_FLAG_NOFILLIN);
    demuxer.source.hollow_out();
    let packets = list(&mut demuxer, stop, |_, _, _| {})?;

    // An encoder treats all its keyframes alike, so a few tell whether the table can be believed.
    let keys: Vec<_> = packets.iter().filter(|entry| entry.key).copied().collect();
    let mut believable = demuxer.table().count() <= packets.len();
    if let Some(mut check) = KeyframeCheck::new(&demuxer)? {
        for mut key in [1, keys.len() / 2].iter().filter_map(|&n| keys.get(n).copied()) {
            let bytes = demuxer.source.bytes_at(key.position as u64, key.size)?;
            check.correct(&Packet::copy(&bytes), &mut key);
            believable &= key.key && !check.saw_field;
        }
    }
    if !believable {
        return thorough(Demuxer::open(&demuxer.source, Depth::Packets)?, fps, stop);
    }
    finish(&demuxer, packets, fps)
}

/// Reads every packet.
pub(crate) fn thorough(mut demuxer: Demuxer, fps: f64, stop: &AtomicBool) -> Result<Index> {
    let mut check = KeyframeCheck::new(&demuxer)?;
    let codec = demuxer.codec();
    let resyncs_silently = demuxer.is_any(&["matroska", "asf", "mpeg", "mxf", "flv"]);
    let mut packets = list(&mut demuxer, stop, |demuxer, packet, entry| {
        // DivX and Xvid flag their empty placeholder frames as keyframes.
        entry.key &= packet.size() > PLACEHOLDER;
        check.iter_mut().for_each(|check| check.correct(packet, entry));
        entry.corrupt = std::mem::take(&mut demuxer.stumbled)
            || packet.is_corrupt()
            || has_hole(codec, packet.data().unwrap_or_default());
        entry.after_skip = resyncs_silently && std::mem::take(&mut demuxer.stepped_over) > OVERHEAD;
    })?;
    if demuxer.is_any(&["avi"]) {
        restamp_from_table(&demuxer, &mut packets);
    }
    if demuxer.is_any(&["mpegts"]) {
        widen_transport_errors(&mut packets, demuxer.source.length);
    }
    let mut index = finish(&demuxer, packets, fps)?;
    if let Some(missing) = missing_tail(&demuxer, index.duration) {
        let last = index.spoiled_by(index.frames.len() - 1);
        index.damage.push(Damage { end: last.end + missing, ..last });
    }
    Ok(index)
}

fn list(
    demuxer: &mut Demuxer,
    stop: &AtomicBool,
    mut inspect: impl FnMut(&mut Demuxer, &Packet, &mut Entry),
) -> Result<Vec<Entry>> {
    let mut packets = Vec::new();
    while let Some(packet) = demuxer.next_packet()? {
        if stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        // SAFETY: the packet is alive. ffmpeg-next's flags lack the one for edit lists.
        let flags = unsafe { (*packet.as_ptr()).flags };
        let mut entry = Entry {
            pts: packet.pts(),
            dts: packet.dts(),
            duration: packet.duration(),
            position: packet.position() as i64,
            size: packet.size(),
            key: packet.is_key(),
            hidden: flags & ffi::AV_PKT_FLAG_DISCARD != 0,
            ..Entry::default()
        };
        inspect(demuxer, &packet, &mut entry);
        if let (true, Some(Entry { duration, .. })) = (entry.second_field, packets.last_mut()) {
            *duration += entry.duration;
        }
        packets.push(entry);
    }
    Ok(packets)
}

/// A fragmented MP4 declares no frames, and keeps its tables among them.
fn is_tabled_mp4(demuxer: &Demuxer) -> bool {
    demuxer.is_any(&["mov"]) && demuxer.stream().frames() > 0
}

fn finish(demuxer: &Demuxer, mut packets: Vec<Entry>, fps: f64) -> Result<Index> {
    if is_tabled_mp4(demuxer) && packets.iter().any(|entry| entry.pts != entry.dts) {
        // With B-frames the table does not say how long a frame is shown. FFmpeg 8 gives the time
        // to the next packet's decoding instead, and older releases give none.
        packets.iter_mut().for_each(|entry| entry.duration = 0);
    }
    let reorders = demuxer.parameters().video_delay > 0;
    let invented_times =
        demuxer.is_any(&["avi", "asf", "h264", "hevc"]) && !demuxer.is_mpeg_1_or_2();
    let clock = Clock {
        tick: f64::from(demuxer.stream().time_base()),
        frame: 1.0 / fps,
        broadcast: demuxer.is_any(&["mpegts", "mpeg"]),
        order_known: !reorders
            || (!invented_times && packets.iter().all(|e| e.pts.is_some() || e.second_field)),
    };
    Index::build(packets, &clock)
}

/// The parser reports a transport error up to two packets early, and a cut in mid-block not at all.
fn widen_transport_errors(packets: &mut [Entry], file_length: u64) {
    for number in (0..packets.len()).rev() {
        packets[number].corrupt =
            packets[number.saturating_sub(2)..=number].iter().any(|e| e.corrupt);
    }
    if let Some(last) = packets.last_mut() {
        last.corrupt |= ![188, 192, 204].iter().any(|&block| file_length.is_multiple_of(block));
    }
}

/// AVI's timestamps count the packets that were read, so after a hole they run early.
/// Its table knows better.
fn restamp_from_table(demuxer: &Demuxer, packets: &mut [Entry]) {
    const CHUNK_HEADER: i64 = 8;
    let table: HashMap<_, _> =
        demuxer.table().map(|e| (e.pos + CHUNK_HEADER, e.timestamp)).collect();
    let mut shift = 0;
    for entry in packets {
        if let (Some(dts), Some(listed)) = (entry.dts, table.get(&entry.position)) {
            entry.after_skip = listed - dts > shift;
            shift = listed - dts;
        }
        (entry.dts, entry.pts) = (entry.dts.map(|t| t + shift), entry.pts.map(|t| t + shift));
    }
}

/// The seconds that the header promises and the file does not hold.
fn missing_tail(demuxer: &Demuxer, duration: f64) -> Option<f64> {
    let (context, stream) = (demuxer.context(), demuxer.stream());
    let tick = f64::from(stream.time_base());
    let promised = if demuxer.is_any(&["avi"]) {
        stream.frames() as f64 * tick
    } else if demuxer.is_any(&["mov"]) && stream.frames() == 0 {
        // A fragmented MP4 ends for FFmpeg at its first broken fragment. Size tells how much is left.
        let read = demuxer.read_to?.max(1) as f64;
        let unread = demuxer.source.length as f64 - read;
        demuxer.reached + duration * f64::from(unread > FRAGMENT_TABLES * read) * unread / read
    } else if let Some(length) = asf_length(demuxer).filter(|&n| n > demuxer.source.length) {
        // FFmpeg drops the duration of an ASF file that is too short for it.
        duration * length as f64 / demuxer.source.length as f64
    } else if demuxer.is_any(&["mov", "mxf"]) {
        stream.duration() as f64 * tick
    } else if demuxer.is_any(&["matroska", "asf", "flv"]) {
        let guessed = ffi::AVDurationEstimationMethod::AVFMT_DURATION_FROM_BITRATE;
        let stated = context.duration_estimation_method != guessed;
        f64::from(stated) * context.duration as f64 / f64::from(ffi::AV_TIME_BASE)
    } else {
        0.0
    };
    let missing = promised - demuxer.reached;
    (promised > 0.0 && missing.is_finite() && missing > DURATION_SLACK).then_some(missing)
}

/// The file size that an ASF header states.
fn asf_length(demuxer: &Demuxer) -> Option<u64> {
    const FILE_PROPERTIES: [u8; 8] = [0xa1, 0xdc, 0xab, 0x8c, 0x47, 0xa9, 0xcf, 0x11];
    let header = demuxer.source.bytes_at(0, 4096).ok().filter(|_| demuxer.is_any(&["asf"]))?;
    let object = header.windows(48).find(|object| object.starts_with(&FILE_PROPERTIES))?;
    object.last_chunk().copied().map(u64::from_le_bytes)
}
