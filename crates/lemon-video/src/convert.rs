//! Turns a decoded frame into an upright RGB picture of the wanted size.

use std::ptr::{NonNull, null_mut};

use ffmpeg_next::ffi::{self, AVColorRange, AVColorSpace, AVPixelFormat};
use ffmpeg_next::format::Pixel;
use ffmpeg_next::frame::Video;
use ffmpeg_next::software::scaling::Flags;
use lemon_image::{Image, Orientation};

use crate::halve::{Plane, halve};
use crate::{Error, Result};

/// In swscale's units: 256ths of a row of pixels, from the top.
const CHROMA_ON_LOWER_ROW: i64 = 256;

/// All that a scaler depends on. Any of it can change in mid-stream.
#[derive(Clone, Copy, PartialEq)]
struct Layout {
    width: i32,
    height: i32,
    format: AVPixelFormat,
    matrix: AVColorSpace,
    range: AVColorRange,
}

/// Planes that are alive, and hold what `layout` says.
struct Planes {
    layout: Layout,
    data: [*const u8; 8],
    strides: [i32; 8],
}

impl Planes {
    /// One field of an interlaced frame, which has no combing.
    fn of(frame: &Video) -> Self {
        // SAFETY: the frame is alive for this call.
        let raw = unsafe { &*frame.as_ptr() };
        let row_step = if frame.is_interlaced() && raw.height >= 4 { 2 } else { 1 };
        let layout = Layout {
            width: raw.width,
            height: raw.height / row_step,
            format: frame.format().into(),
            matrix: raw.colorspace,
            range: raw.color_range,
        };
        let strides = raw.linesize.map(|stride| stride * row_step);
        Self { layout, data: raw.data.map(<*mut u8>::cast_const), strides }
    }
}

pub(crate) struct Converter {
    /// swscale shrinks to YUV, and turns YUV of the same size to RGB, with SIMD. Both at once it
    /// does in plain code.
    to_yuv: Stage,
    to_rgb: Stage,
    orientation: Orientation,
    /// Luma at half size, then the three planes at a quarter.
    spare: [Vec<u8>; 4],
}

impl Converter {
    pub fn new(size: (usize, usize), orientation: Orientation) -> Self {
        let (width, height) = orientation.resize(size);
        let [to_yuv, to_rgb] = [Pixel::YUV422P, Pixel::RGB24].map(|format| Stage {
            scaler: None,
            output: Video::new(format, width as u32, height as u32),
        });
        Self { to_yuv, to_rgb, orientation, spare: Default::default() }
    }

    pub fn convert(&mut self, frame: &Video) -> Result<Image> {
        let (width, height) =
            (self.to_rgb.output.width() as usize, self.to_rgb.output.height() as usize);
        let mut planes = Planes::of(frame);
        let halved = halve_towards(frame, &mut planes, (width, height), &mut self.spare);
        // At an odd width, pairs of pixels could not share their colour evenly.
        if halved && width % 2 == 0 {
            let Layout { matrix, range, .. } = planes.layout;
            planes = Planes::of(self.to_yuv.run(&planes)?);
            (planes.layout.matrix, planes.layout.range) = (matrix, range);
        }
        let rgb = self.to_rgb.run(&planes)?;
        let mut pixels = Vec::with_capacity(width * height * 3);
        for row in rgb.data(0).chunks(rgb.stride(0)) {
            pixels.extend_from_slice(&row[..width * 3]);
        }
        Ok(Image { width, height, pixels }.oriented(self.orientation))
    }
}

/// Takes the usual kind of frame down to a half or a quarter, as far as that stays above `wanted`,
/// and says whether it did. With its luma halved, 4:2:0 is 4:4:4.
fn halve_towards(
    frame: &Video,
    planes: &mut Planes,
    wanted: (usize, usize),
    [half, quarters @ ..]: &mut [Vec<u8>; 4],
) -> bool {
    let halved = |(width, height): (usize, usize)| {
        let fits = width / 2 >= wanted.0 && height / 2 >= wanted.1;
        (fits && width % 2 == 0 && height % 2 == 0).then_some((width / 2, height / 2))
    };
    let usual = frame.format() == Pixel::YUV420P && !frame.is_interlaced();
    let Some(mut size) =
        halved((frame.width() as usize, frame.height() as usize)).filter(|_| usual)
    else {
        return false;
    };
    let mut halves = [0, 1, 2].map(|n| Plane { bytes: frame.data(n), stride: frame.stride(n) });
    halves[0] = halve(halves[0], size, half);
    if let Some(quarter) = halved(size) {
        size = quarter;
        halves
            .iter_mut()
            .zip(quarters)
            .for_each(|(plane, spare)| *plane = halve(*plane, size, spare));
    }
    for (number, plane) in halves.into_iter().enumerate() {
        (planes.data[number], planes.strides[number]) = (plane.bytes.as_ptr(), plane.stride as i32);
    }
    let (width, height, format) = (size.0 as i32, size.1 as i32, AVPixelFormat::AV_PIX_FMT_YUV444P);
    planes.layout = Layout { width, height, format, ..planes.layout };
    true
}

/// One pass of swscale.
struct Stage {
    scaler: Option<Scaler>,
    /// swscale writes whole SIMD words, so it needs FFmpeg's padded rows.
    output: Video,
}

impl Stage {
    fn run(&mut self, planes: &Planes) -> Result<&Video> {
        let scaler = match self.scaler.take() {
            Some(scaler) if scaler.source == planes.layout => scaler,
            _ => Scaler::new(planes.layout, &self.output)?,
        };
        let context = self.scaler.insert(scaler).context.as_ptr();
        // SAFETY: the scaler was built for exactly these planes and this output.
        let rows = unsafe {
            let output = &*self.output.as_mut_ptr();
            ffi::sws_scale(
                context,
                planes.data.as_ptr(),
                planes.strides.as_ptr(),
                0,
                planes.layout.height,
                output.data.as_ptr(),
                output.linesize.as_ptr(),
            )
        };
        if rows < 0 { Err(ffmpeg_next::Error::from(rows).into()) } else { Ok(&self.output) }
    }
}

/// ffmpeg-next's scaler cannot be told the colour matrix, and would treat HD video as BT.601.
struct Scaler {
    context: NonNull<ffi::SwsContext>,
    source: Layout,
}

impl Scaler {
    fn new(source: Layout, output: &Video) -> Result<Self> {
        let mut options = vec![
            (c"srcw", i64::from(source.width)),
            (c"srch", i64::from(source.height)),
            (c"src_format", source.format as i64),
            (c"dstw", i64::from(output.width())),
            (c"dsth", i64::from(output.height())),
            (c"dst_format", AVPixelFormat::from(output.format()) as i64),
            (c"sws_flags", i64::from(Flags::BILINEAR.bits())),
        ];
        if stretches_only_chroma_rows(source, output) {
            // Here swscale before FFmpeg 8 rounds its weights as if each row of colour lay on the
            // lower of its two rows of pixels. Saying that it does makes all releases agree.
            options.push((c"src_v_chr_pos", CHROMA_ON_LOWER_ROW));
        }
        // SAFETY: no preconditions; the result is null or a context that we own.
        let context = NonNull::new(unsafe { ffi::sws_alloc_context() }).expect("out of memory");
        let scaler = Self { context, source };
        // SAFETY: the context is ours, FFmpeg checks the values, and the filters may be null.
        let is_ready = unsafe {
            let context = context.as_ptr();
            options.iter().all(|(name, value)| {
                ffi::av_opt_set_int(context.cast(), name.as_ptr(), *value, 0) >= 0
            }) && ffi::sws_init_context(context, null_mut(), null_mut()) >= 0
        };
        if !is_ready {
            return Err(Error::Unreadable("its pixel format cannot be converted".into()));
        }
        if output.format() == Pixel::RGB24 {
            let full_range = i32::from(source.range == AVColorRange::AVCOL_RANGE_JPEG);
            // SAFETY: the context is valid; an unknown matrix yields the BT.601 table.
            unsafe {
                let table = ffi::sws_getCoefficients(source.matrix as i32);
                let (context, unit) = (context.as_ptr(), 1 << 16);
                ffi::sws_setColorspaceDetails(context, table, full_range, table, 1, 0, unit, unit);
            }
        }
        Ok(scaler)
    }
}

/// Whether 4:2:0 goes to RGB of the same height, so that only its colour needs more rows.
fn stretches_only_chroma_rows(source: Layout, output: &Video) -> bool {
    let is_420 = Pixel::from(source.format).descriptor().is_some_and(|d| d.log2_chroma_h() == 1);
    let keeps_height = source.height == output.height() as i32;
    is_420 && keeps_height && source.height % 2 == 0 && output.format() == Pixel::RGB24
}

impl Drop for Scaler {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and is not used again.
        unsafe { ffi::sws_freeContext(self.context.as_ptr()) }
    }
}
