//! Looks inside H.264 packets, for two things that containers get wrong.
//!
//! Low-latency encoders flag P-frames as keyframes though they only begin a gradual refresh, and
//! decoding from there gives wrong pixels. Interlaced recorders may put each field in a packet.

use std::ptr::{NonNull, null_mut};

use ffmpeg_next::codec::{Context, Id};
use ffmpeg_next::{Packet, ffi};

use crate::Result;
use crate::demux::Demuxer;
use crate::index::Entry;

pub(crate) struct KeyframeCheck {
    parser: NonNull<ffi::AVCodecParserContext>,
    context: Context,
    /// Whether a packet began with a field instead of a frame.
    pub saw_field: bool,
    /// Whether the last packet's field, if it still lacks its partner, was the top one.
    lone_field: Option<bool>,
}

impl KeyframeCheck {
    /// `None` for codecs whose keyframe flags can be believed.
    pub fn new(demuxer: &Demuxer) -> Result<Option<Self>> {
        let context = Context::from_parameters(demuxer.stream().parameters())?;
        if context.id() != Id::H264 {
            return Ok(None);
        }
        // SAFETY: no preconditions; the result is null or a parser that we own.
        let parser =
            NonNull::new(unsafe { ffi::av_parser_init(ffi::AVCodecID::AV_CODEC_ID_H264 as _) });
        Ok(parser.map(|mut parser| {
            // SAFETY: nothing else has the parser yet.
            unsafe { parser.as_mut().flags |= ffi::PARSER_FLAG_COMPLETE_FRAMES };
            Self { parser, context, saw_field: false, lone_field: None }
        }))
    }

    /// Corrects `entry.key`, and sets `entry.second_field`.
    pub fn correct(&mut self, packet: &Packet, entry: &mut Entry) {
        if !entry.key && !self.saw_field {
            return;
        }
        let data = packet.data().unwrap_or_default();
        let (mut output, mut size) = (null_mut(), 0);
        // SAFETY: the parser and context are ours, and a packet's data has FFmpeg's padding.
        let parser = unsafe {
            let (parser, context) = (self.parser.as_ptr(), self.context.as_mut_ptr());
            let length = data.len() as i32;
            ffi::av_parser_parse2(
                parser,
                context,
                &mut output,
                &mut size,
                data.as_ptr(),
                length,
                0,
                0,
                0,
            );
            &*parser
        };
        let field = match parser.picture_structure {
            ffi::AVPictureStructure::AV_PICTURE_STRUCTURE_TOP_FIELD => Some(true),
            ffi::AVPictureStructure::AV_PICTURE_STRUCTURE_BOTTOM_FIELD => Some(false),
            _ => None,
        };
        self.saw_field |= field.is_some();
        // Packets that hold both fields all begin with the same one.
        entry.second_field = field.is_some_and(|top| self.lone_field == Some(!top));
        self.lone_field = field.filter(|_| !entry.second_field);
        let intra = parser.pict_type == ffi::AVPictureType::AV_PICTURE_TYPE_I as i32;
        entry.key &= intra && !entry.second_field;
    }
}

impl Drop for KeyframeCheck {
    fn drop(&mut self) {
        // SAFETY: the parser is ours, and is not used again.
        unsafe { ffi::av_parser_close(self.parser.as_ptr()) }
    }
}
