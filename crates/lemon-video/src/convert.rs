//! Turns a decoded frame into an upright RGB picture, converting colour and size in one step.

use std::ptr::{NonNull, null, null_mut};

use ffmpeg_next::ffi::{self, AVColorRange, AVColorSpace, AVPixelFormat};
use ffmpeg_next::format::Pixel;
use ffmpeg_next::frame::Video;
use ffmpeg_next::software::scaling::Flags;
use lemon_image::{Image, Orientation};

use crate::halve::{Plane, halve};
use crate::{Error, Result};

/// All that a scaler depends on. Any of it can change in mid-stream.
#[derive(Clone, Copy, PartialEq)]
struct Source {
    width: i32,
    height: i32,
    format: AVPixelFormat,
    matrix: AVColorSpace,
    range: AVColorRange,
}

pub(crate) struct Converter {
    scaler: Option<Scaler>,
    /// swscale writes whole SIMD words, so it needs FFmpeg's padded rows.
    rgb: Video,
    orientation: Orientation,
    /// Luma at half size, then the three planes at a quarter.
    spare: [Vec<u8>; 4],
}

impl Converter {
    pub fn new(size: (usize, usize), orientation: Orientation) -> Self {
        let (width, height) = orientation.resize(size);
        let rgb = Video::new(Pixel::RGB24, width as u32, height as u32);
        Self { scaler: None, rgb, orientation, spare: Default::default() }
    }

    pub fn convert(&mut self, frame: &Video) -> Result<Image> {
        // SAFETY: the frame is alive for this call.
        let raw = unsafe { &*frame.as_ptr() };
        // One field of an interlaced frame has no combing.
        let row_step = if frame.is_interlaced() && raw.height >= 4 { 2 } else { 1 };
        let mut source = Source {
            width: raw.width,
            height: raw.height / row_step,
            format: frame.format().into(),
            matrix: raw.colorspace,
            range: raw.color_range,
        };
        let (mut data, mut strides) =
            (raw.data.map(<*mut u8>::cast_const), raw.linesize.map(|s| s * row_step));
        if let Some(planes) = shrink(frame, &mut source, &self.rgb, &mut self.spare) {
            for (number, plane) in planes.into_iter().enumerate() {
                (data[number], strides[number]) = (plane.bytes.as_ptr(), plane.stride as i32);
            }
        }
        let scaler = match self.scaler.take() {
            Some(scaler) if scaler.source == source => scaler,
            _ => Scaler::new(source, &self.rgb)?,
        };
        // SAFETY: the scaler was built for exactly this source and this destination.
        let rows = unsafe {
            let rgb = &*self.rgb.as_mut_ptr();
            ffi::sws_scale(
                scaler.context.as_ptr(),
                data.as_ptr(),
                strides.as_ptr(),
                0,
                source.height,
                rgb.data.as_ptr(),
                rgb.linesize.as_ptr(),
            )
        };
        self.scaler = Some(scaler);
        if rows < 0 {
            return Err(ffmpeg_next::Error::from(rows).into());
        }

        let (width, height) = (self.rgb.width() as usize, self.rgb.height() as usize);
        let mut pixels = Vec::with_capacity(width * height * 3);
        for row in self.rgb.data(0).chunks(self.rgb.stride(0)) {
            pixels.extend_from_slice(&row[..width * 3]);
        }
        Ok(Image { width, height, pixels }.oriented(self.orientation))
    }
}

/// Takes the usual kind of frame down to a half or a quarter, as far as that stays above the size
/// of `rgb`, and makes `source` describe the result. With its luma halved, 4:2:0 is 4:4:4.
fn shrink<'a>(
    frame: &'a Video,
    source: &mut Source,
    rgb: &Video,
    [half, quarters @ ..]: &'a mut [Vec<u8>; 4],
) -> Option<[Plane<'a>; 3]> {
    let halved = |(width, height): (usize, usize)| {
        let fits = width / 2 >= rgb.width() as usize && height / 2 >= rgb.height() as usize;
        (fits && width % 2 == 0 && height % 2 == 0).then_some((width / 2, height / 2))
    };
    let usual = frame.format() == Pixel::YUV420P && !frame.is_interlaced();
    let mut size = halved((source.width as usize, source.height as usize)).filter(|_| usual)?;
    let mut planes = [0, 1, 2].map(|n| Plane { bytes: frame.data(n), stride: frame.stride(n) });
    planes[0] = halve(planes[0], size, half);
    if let Some(quarter) = halved(size) {
        size = quarter;
        planes
            .iter_mut()
            .zip(quarters)
            .for_each(|(plane, spare)| *plane = halve(*plane, size, spare));
    }
    (source.width, source.height) = (size.0 as i32, size.1 as i32);
    source.format = AVPixelFormat::AV_PIX_FMT_YUV444P;
    Some(planes)
}

/// ffmpeg-next's scaler cannot be told the colour matrix, and would treat HD video as BT.601.
struct Scaler {
    context: NonNull<ffi::SwsContext>,
    source: Source,
}

impl Scaler {
    fn new(source: Source, rgb: &Video) -> Result<Self> {
        // SAFETY: FFmpeg checks the sizes and formats, and the optional arguments may be null.
        let context = unsafe {
            ffi::sws_getContext(
                source.width,
                source.height,
                source.format,
                rgb.width() as i32,
                rgb.height() as i32,
                AVPixelFormat::AV_PIX_FMT_RGB24,
                Flags::BILINEAR.bits(),
                null_mut(),
                null_mut(),
                null(),
            )
        };
        let context = NonNull::new(context)
            .ok_or_else(|| Error::Unreadable("its pixel format cannot be converted".into()))?;
        let full_range = i32::from(source.range == AVColorRange::AVCOL_RANGE_JPEG);
        // SAFETY: the context is valid; an unknown matrix yields the BT.601 table.
        unsafe {
            let table = ffi::sws_getCoefficients(source.matrix as i32);
            let (context, unit) = (context.as_ptr(), 1 << 16);
            ffi::sws_setColorspaceDetails(context, table, full_range, table, 1, 0, unit, unit);
        }
        Ok(Self { context, source })
    }
}

impl Drop for Scaler {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and is not used again.
        unsafe { ffi::sws_freeContext(self.context.as_ptr()) }
    }
}
