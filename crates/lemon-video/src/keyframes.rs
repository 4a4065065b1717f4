//! Looks inside H.264 packets that the container calls keyframes.
//!
//! Low-latency encoders flag P-frames that only begin a gradual refresh. Decoding from there
//! gives wrong pixels for a second or so.

use std::ptr::{NonNull, null_mut};

use ffmpeg_next::codec::{Context, Id};
use ffmpeg_next::{Packet, ffi};

use crate::Result;
use crate::demux::Demuxer;

pub(crate) struct KeyframeCheck {
    parser: NonNull<ffi::AVCodecParserContext>,
    context: Context,
    /// Whether a packet held one field instead of a frame.
    pub saw_field: bool,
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
            Self { parser, context, saw_field: false }
        }))
    }

    pub fn stands_alone(&mut self, packet: &Packet) -> bool {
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
        self.saw_field |= matches!(
            parser.picture_structure,
            ffi::AVPictureStructure::AV_PICTURE_STRUCTURE_TOP_FIELD
                | ffi::AVPictureStructure::AV_PICTURE_STRUCTURE_BOTTOM_FIELD
        );
        parser.pict_type == ffi::AVPictureType::AV_PICTURE_TYPE_I as i32
    }
}

impl Drop for KeyframeCheck {
    fn drop(&mut self) {
        // SAFETY: the parser is ours, and is not used again.
        unsafe { ffi::av_parser_close(self.parser.as_ptr()) }
    }
}
