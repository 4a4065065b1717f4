//! Converts a decoded frame into an upright RGB image of the requested size.

use std::ptr::{NonNull, null_mut};

use ffmpeg_next::ffi::{self, AVColorRange, AVColorSpace, AVPixelFormat};
use ffmpeg_next::format::Pixel;
use ffmpeg_next::frame::Video;
use ffmpeg_next::software::scaling::Flags;
use lemon_image::{Orientation, RgbImage};

use crate::error::{Result, VideoError};
use crate::tone_mapping::{HdrSignal, ToneMapper};

/// The chroma position of the lower of two rows of pixels, in swscale's 256ths of a row.
const CHROMA_ON_LOWER_ROW: i64 = 256;
/// The bytes to which rows are aligned and padded, because swscale reads whole SIMD words.
const ROW_ALIGNMENT: usize = 64;

/// Converts the frames of one stream, and keeps its scalers and buffers from one to the next.
pub(crate) struct RgbConverter {
    /// The pass that shrinks YUV.
    ///
    /// swscale shrinks YUV with SIMD, and converts YUV to RGB of the same size with SIMD. To do
    /// both at once it uses plain code.
    to_yuv: ScalerPass,
    to_rgb: ScalerPass,
    /// The size of the output before it is rotated.
    size: (usize, usize),
    orientation: Orientation,
    downsampler: BoxDownsampler,
    /// What HDR frames go through instead, from the first such frame on.
    hdr: Option<(ScalerPass, ToneMapper)>,
}

impl RgbConverter {
    /// Creates a converter to images that have `size` once `orientation` has been applied.
    pub fn new(size: (usize, usize), orientation: Orientation) -> Self {
        let size = orientation.apply_to_size(size);
        Self {
            to_yuv: ScalerPass::new(Pixel::YUV422P, size),
            to_rgb: ScalerPass::new(Pixel::RGB24, size),
            size,
            orientation,
            downsampler: BoxDownsampler::default(),
            hdr: None,
        }
    }

    /// Resizes a frame, converts it to RGB, and turns it upright.
    pub fn convert(&mut self, frame: &Video) -> Result<RgbImage> {
        let (width, height) = self.size;
        let pixels = match HdrSignal::of(frame) {
            Some(signal) => self.tone_mapped_pixels(frame, signal)?,
            None => self.pixels(frame)?,
        };
        Ok(RgbImage { width, height, pixels }.oriented(self.orientation))
    }

    /// Returns the RGB bytes of an ordinary frame.
    fn pixels(&mut self, frame: &Video) -> Result<Vec<u8>> {
        let (width, height) = self.size;
        let planes = match self.downsampler.downsample(frame, self.size) {
            // At an odd width, pairs of pixels could not have one chroma sample each.
            Some(downsampled) if width % 2 == 0 => {
                let mut shrunk = FramePlanes::from_frame(self.to_yuv.run(&downsampled)?);
                shrunk.layout.matrix = downsampled.layout.matrix;
                shrunk.layout.range = downsampled.layout.range;
                shrunk
            }
            Some(downsampled) => downsampled,
            None => FramePlanes::from_frame(frame),
        };
        let rgb = self.to_rgb.run(&planes)?;
        let mut pixels = Vec::with_capacity(width * height * 3);
        for padded_row in rgb.data(0).chunks(rgb.stride(0)) {
            pixels.extend_from_slice(&padded_row[..width * 3]);
        }
        Ok(pixels)
    }

    /// Returns the RGB bytes of an HDR frame, which is resized with 16 bits a sample.
    fn tone_mapped_pixels(&mut self, frame: &Video, signal: HdrSignal) -> Result<Vec<u8>> {
        let (width, height) = self.size;
        self.hdr.take_if(|(_, mapper)| mapper.signal != signal);
        let (to_deep_rgb, mapper) = self.hdr.get_or_insert_with(|| {
            (ScalerPass::new(Pixel::RGB48LE, self.size), ToneMapper::new(signal))
        });
        let rgb = to_deep_rgb.run(&FramePlanes::from_frame(frame))?;
        let mut pixels = Vec::with_capacity(width * height * 3);
        for padded_row in rgb.data(0).chunks(rgb.stride(0)) {
            let samples = padded_row[..width * 6].as_chunks::<2>().0;
            for pixel in samples.as_chunks::<3>().0 {
                pixels.extend(mapper.map(pixel.map(u16::from_le_bytes)));
            }
        }
        Ok(pixels)
    }
}

/// All that a scaler depends on in its input. Any of it can change in mid-stream.
#[derive(Clone, Copy, PartialEq)]
struct PixelLayout {
    width: i32,
    height: i32,
    format: AVPixelFormat,
    matrix: AVColorSpace,
    range: AVColorRange,
}

/// Pointers to planes that are alive, and that hold what `layout` says.
struct FramePlanes {
    layout: PixelLayout,
    data: [*const u8; 8],
    strides: [i32; 8],
}

impl FramePlanes {
    /// Points at a frame's planes. Of an interlaced frame it takes one field, which has no combing.
    fn from_frame(frame: &Video) -> Self {
        // SAFETY: the frame is alive for this call.
        let raw = unsafe { &*frame.as_ptr() };
        let row_step = if frame.is_interlaced() && raw.height >= 4 { 2 } else { 1 };
        let layout = PixelLayout {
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

/// Halves frames with a 2x2 box filter, which is several times quicker than swscale.
#[derive(Default)]
struct BoxDownsampler {
    half_luma: Vec<u8>,
    quarter_planes: [Vec<u8>; 3],
}

impl BoxDownsampler {
    /// Takes a progressive 4:2:0 frame down to a half or a quarter, but not below `min_size`.
    ///
    /// Returns `None` for a frame that cannot be halved. The result points into this downsampler
    /// and into the frame.
    fn downsample(&mut self, frame: &Video, min_size: (usize, usize)) -> Option<FramePlanes> {
        if frame.format() != Pixel::YUV420P || frame.is_interlaced() {
            return None;
        }
        let mut size = halved_size((frame.width() as usize, frame.height() as usize), min_size)?;
        let mut yuv =
            [0, 1, 2].map(|n| BytePlane { bytes: frame.data(n), stride: frame.stride(n) });
        // With its luma halved, 4:2:0 is 4:4:4.
        yuv[0] = halve_plane(yuv[0], size, &mut self.half_luma);
        if let Some(quarter_size) = halved_size(size, min_size) {
            size = quarter_size;
            for (plane, buffer) in yuv.iter_mut().zip(&mut self.quarter_planes) {
                *plane = halve_plane(*plane, size, buffer);
            }
        }

        let mut planes = FramePlanes::from_frame(frame);
        for (number, plane) in yuv.into_iter().enumerate() {
            planes.data[number] = plane.bytes.as_ptr();
            planes.strides[number] = plane.stride as i32;
        }
        planes.layout.width = size.0 as i32;
        planes.layout.height = size.1 as i32;
        planes.layout.format = AVPixelFormat::AV_PIX_FMT_YUV444P;
        Some(planes)
    }
}

/// Returns half of a size, if both sides are even and the half is not below `min_size`.
fn halved_size(size: (usize, usize), min_size: (usize, usize)) -> Option<(usize, usize)> {
    let is_even = size.0.is_multiple_of(2) && size.1.is_multiple_of(2);
    let (width, height) = (size.0 / 2, size.1 / 2);
    let is_large_enough = width >= min_size.0 && height >= min_size.1;
    if is_even && is_large_enough { Some((width, height)) } else { None }
}

/// The bytes of one colour component, whose rows start `stride` apart.
#[derive(Clone, Copy)]
struct BytePlane<'a> {
    bytes: &'a [u8],
    stride: usize,
}

/// Writes the mean of each 2x2 block to `buffer`, and returns that plane, which has `size`.
fn halve_plane<'a>(
    plane: BytePlane,
    size: (usize, usize),
    buffer: &'a mut Vec<u8>,
) -> BytePlane<'a> {
    let (width, height) = size;
    let stride = width.next_multiple_of(ROW_ALIGNMENT);
    buffer.resize(stride * height + ROW_ALIGNMENT, 0);
    let pairs_of = |row: usize| plane.bytes[row * plane.stride..][..2 * width].as_chunks::<2>().0;
    // Loading a pair as one 16-bit word vectorises better than loading two bytes.
    let sum_of = |pair: &[u8; 2]| {
        let word = u16::from_ne_bytes(*pair);
        (word & 255) + (word >> 8)
    };
    for (row, output) in buffer.chunks_exact_mut(stride).take(height).enumerate() {
        let blocks = pairs_of(2 * row).iter().zip(pairs_of(2 * row + 1));
        for (mean, (upper, lower)) in output.iter_mut().zip(blocks) {
            *mean = ((sum_of(upper) + sum_of(lower) + 2) >> 2) as u8;
        }
    }
    BytePlane { bytes: buffer, stride }
}

/// One pass of swscale, to a fixed format and size.
struct ScalerPass {
    /// The scaler for the layout of the last input.
    scaler: Option<SwsScaler>,
    /// swscale writes whole SIMD words, so it needs FFmpeg's padded rows.
    output: Video,
}

impl ScalerPass {
    fn new(format: Pixel, (width, height): (usize, usize)) -> Self {
        Self { scaler: None, output: Video::new(format, width as u32, height as u32) }
    }

    /// Scales some planes, and returns the output, which the next run overwrites.
    fn run(&mut self, planes: &FramePlanes) -> Result<&Video> {
        let scaler = match self.scaler.take() {
            Some(scaler) if scaler.input == planes.layout => scaler,
            _ => SwsScaler::new(planes.layout, &self.output)?,
        };
        let context = self.scaler.insert(scaler).context.as_ptr();
        // SAFETY: the scaler was built for exactly these planes and this output.
        let status = unsafe {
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
        if status < 0 {
            return Err(ffmpeg_next::Error::from(status).into());
        }
        Ok(&self.output)
    }
}

/// A swscale context that knows the colour matrix and range of its input.
///
/// ffmpeg-next's scaler cannot be told them, and would treat HD video as BT.601.
struct SwsScaler {
    context: NonNull<ffi::SwsContext>,
    input: PixelLayout,
}

impl SwsScaler {
    /// Creates a bilinear scaler from `input` to the format and size of `output`.
    fn new(input: PixelLayout, output: &Video) -> Result<Self> {
        let mut options = vec![
            (c"srcw", i64::from(input.width)),
            (c"srch", i64::from(input.height)),
            (c"src_format", input.format as i64),
            (c"dstw", i64::from(output.width())),
            (c"dsth", i64::from(output.height())),
            (c"dst_format", AVPixelFormat::from(output.format()) as i64),
            (c"sws_flags", i64::from(Flags::BILINEAR.bits())),
        ];
        if stretches_only_chroma_rows(input, output) {
            // Here swscale before FFmpeg 8 rounds its weights as if each row of chroma lay on the
            // lower of its two rows of pixels. Saying that it does makes all releases agree.
            options.push((c"src_v_chr_pos", CHROMA_ON_LOWER_ROW));
        }
        // SAFETY: no preconditions; the result is null or a context that is ours to free.
        let context = NonNull::new(unsafe { ffi::sws_alloc_context() }).expect("out of memory");
        // From here on, an early return frees the context.
        let scaler = Self { context, input };
        for (name, value) in options {
            // SAFETY: the context is ours, and FFmpeg checks the value.
            if unsafe { ffi::av_opt_set_int(context.as_ptr().cast(), name.as_ptr(), value, 0) } < 0
            {
                return Err(VideoError::UnsupportedPixelFormat);
            }
        }
        // SAFETY: the context is ours, and the filters may be null.
        if unsafe { ffi::sws_init_context(context.as_ptr(), null_mut(), null_mut()) } < 0 {
            return Err(VideoError::UnsupportedPixelFormat);
        }
        if matches!(output.format(), Pixel::RGB24 | Pixel::RGB48LE) {
            scaler.set_colour_space();
        }
        Ok(scaler)
    }

    /// Tells swscale the input's colour matrix and range, and asks for full-range RGB.
    fn set_colour_space(&self) {
        /// The contrast and saturation that change nothing, in 16.16 fixed point.
        const ONE: i32 = 1 << 16;
        let is_full_range = i32::from(self.input.range == AVColorRange::AVCOL_RANGE_JPEG);
        let context = self.context.as_ptr();
        // SAFETY: the context is valid; an unknown matrix yields the BT.601 table.
        unsafe {
            let table = ffi::sws_getCoefficients(self.input.matrix as i32);
            ffi::sws_setColorspaceDetails(context, table, is_full_range, table, 1, 0, ONE, ONE);
        }
    }
}

impl Drop for SwsScaler {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and is not used again.
        unsafe { ffi::sws_freeContext(self.context.as_ptr()) }
    }
}

/// Returns whether 4:2:0 goes to RGB of the same height, so that only its chroma needs more rows.
fn stretches_only_chroma_rows(input: PixelLayout, output: &Video) -> bool {
    let descriptor = Pixel::from(input.format).descriptor();
    let is_420 = descriptor.is_some_and(|descriptor| descriptor.log2_chroma_h() == 1);
    let keeps_height = input.height == output.height() as i32;
    is_420 && keeps_height && input.height % 2 == 0 && output.format() == Pixel::RGB24
}
