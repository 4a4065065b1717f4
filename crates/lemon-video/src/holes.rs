//! Spots zeroed stretches of a file inside packets. Decoders often take them for picture data.

use std::ops::Range;

use ffmpeg_next::codec::Id;

const BLOCK: usize = 32;
/// About a disk block. Outside the MPEG family, a flat picture can code to shorter runs of zeros.
const DISK_BLOCK: usize = 4096 - 2 * BLOCK;

pub(crate) fn has_hole(codec: Id, data: &[u8]) -> bool {
    let mut runs = zero_runs(data);
    match codec {
        // Here zeros are legal only as padding: at a packet's end, or before a start code's 1.
        Id::H264 | Id::HEVC | Id::MPEG1VIDEO | Id::MPEG2VIDEO | Id::MPEG4 => {
            runs.any(|run| data.get(run.end).map_or(run.start == 0, |&next| next != 1))
        }
        Id::MJPEG | Id::VP8 | Id::VP9 | Id::AV1 | Id::WMV1 | Id::WMV2 | Id::WMV3 | Id::VC1 => {
            runs.any(|run| run.len() >= DISK_BLOCK && run.end < data.len())
        }
        _ => false,
    }
}

/// Runs of zeros, from their first whole block.
fn zero_runs(data: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let blocks = data[end..].as_chunks().0;
        let start = end + BLOCK * blocks.iter().position(|block| block == &[0; BLOCK])?;
        end = start + data[start..].iter().take_while(|&&byte| byte == 0).count();
        Some(start..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_no_hole() {
        let packet = |before: &[u8], after: &[u8]| [before, &[0; 100], after].concat();
        assert!(!has_hole(Id::H264, &packet(&[7], &[])));
        assert!(!has_hole(Id::H264, &packet(&[7], &[1, 7])));
        assert!(has_hole(Id::H264, &packet(&[7], &[7])));
        assert!(has_hole(Id::H264, &packet(&[], &[])));
        assert!(!has_hole(Id::MJPEG, &packet(&[7], &[7])));
    }
}
