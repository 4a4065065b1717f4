//! The picture that views are cut from.

use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x4;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::Error;

/// Left, top, width and height, in pixels.
pub type Crop = (u32, u32, u32, u32);

/// Four bytes a pixel, the last unused, because that resizes fastest.
pub struct Source {
    width: u32,
    height: u32,
    pixels: Vec<u8>,
}

impl Source {
    /// Decodes a JPEG file's bytes. A side may have at most 16,384 pixels.
    pub fn from_jpeg(jpeg: &[u8]) -> Result<Self, Error> {
        let options = DecoderOptions::new_fast()
            .jpeg_set_out_colorspace(ColorSpace::RGBA)
            .set_strict_mode(true);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(jpeg), options);
        let pixels = decoder.decode().map_err(|error| Error::Jpeg(error.to_string()))?;
        let (width, height) = decoder.output_dimensions().unwrap_or_default();
        Self::new(width, height, pixels)
    }

    /// Copies rows of red, green and blue bytes.
    pub fn from_rgb(width: usize, height: usize, rgb: &[u8]) -> Result<Self, Error> {
        Self::new(width, height, rgb.chunks_exact(3).flat_map(|p| [p[0], p[1], p[2], 0]).collect())
    }

    fn new(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self, Error> {
        if pixels.is_empty() || pixels.len() != width * height * 4 {
            return Err(Error::Invalid("a picture needs pixels, each of three colours"));
        }
        Ok(Self { width: width as u32, height: height as u32, pixels })
    }

    /// Width and height.
    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    /// A crop as a square of `side`, by antialiased bicubic interpolation.
    pub(crate) fn resized(
        &self,
        resizer: &mut Resizer,
        crop: Crop,
        side: u32,
    ) -> Result<Vec<u8>, Error> {
        let outside = Error::Invalid("the crop must lie within the picture");
        let whole = TypedImageRef::<U8x4>::from_buffer(self.width, self.height, &self.pixels)
            .expect("the size was checked");
        let cropped =
            TypedCroppedImage::from_ref(&whole, crop.0, crop.1, crop.2, crop.3).or(Err(outside))?;
        let mut pixels = vec![0; side as usize * side as usize * 4];
        let mut target =
            TypedImage::from_buffer(side, side, &mut pixels).expect("it has that size");
        let bicubic = ResizeAlg::Convolution(FilterType::CatmullRom);
        let options = ResizeOptions::new().resize_alg(bicubic).use_alpha(false);
        resizer
            .resize_typed(&cropped, &mut target, &options)
            .or(Err(Error::Invalid("the crop is empty")))?;
        Ok(pixels)
    }
}
