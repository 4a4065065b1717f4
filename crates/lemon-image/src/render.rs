//! Carries out a plan. Colours lie in three planes of floats, in loops that the compiler vectorises.

use fast_image_resize::Resizer;
use pulp::{Arch, Simd, WithSimd};

use crate::blur::blur;
use crate::{Error, Plan, Source, Step};

const LARGEST_SIDE: u32 = 4096;

/// Makes views, and keeps its buffers from one to the next.
#[derive(Default)]
pub struct Renderer {
    resizer: Resizer,
    planes: Vec<f32>,
    scratch: Vec<f32>,
}

impl Renderer {
    /// The view's red, green and blue planes, one after another.
    pub fn render(&mut self, source: &Source, plan: &Plan) -> Result<Vec<u8>, Error> {
        if !(1..=LARGEST_SIDE).contains(&plan.size) {
            return Err(Error::Invalid("a view's size must be from 1 to 4096"));
        }
        let pixels = source.resized(&mut self.resizer, plan.crop, plan.size)?;
        Ok(Arch::new().dispatch(Paint { renderer: self, pixels: &pixels, plan }))
    }
}

struct Paint<'a> {
    renderer: &'a mut Renderer,
    pixels: &'a [u8],
    plan: &'a Plan,
}

impl WithSimd for Paint<'_> {
    type Output = Vec<u8>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Vec<u8> {
        let Renderer { planes, scratch, .. } = self.renderer;
        let side = self.plan.size as usize;
        planes.resize(3 * side * side, 0.0);
        for (colour, plane) in planes.chunks_exact_mut(side * side).enumerate() {
            for (value, pixel) in plane.iter_mut().zip(self.pixels.as_chunks::<4>().0) {
                *value = (u32::from_le_bytes(*pixel) >> (8 * colour) & 255) as i32 as f32;
            }
        }
        if self.plan.flip {
            for row in planes.chunks_exact_mut(side) {
                row.reverse();
            }
        }
        for &step in &self.plan.steps {
            apply(step, planes, side, scratch);
        }
        let mut bytes = vec![0; planes.len()];
        for (byte, value) in bytes.iter_mut().zip(planes.iter()) {
            // Adding 2^23 leaves the rounded value in the lowest bits. A cast would not vectorise.
            *byte = (value + 8_388_608.0).to_bits() as u8;
        }
        bytes
    }
}

#[inline(always)]
fn apply(step: Step, planes: &mut [f32], side: usize, scratch: &mut Vec<f32>) {
    match step {
        Step::Brightness(factor) => each_value(planes, |value| blend(value, 0.0, factor)),
        Step::Contrast(factor) => {
            let mut means = [0.0; 3];
            for (mean, plane) in means.iter_mut().zip(planes.chunks_exact(side * side)) {
                *mean = sum(plane) / plane.len() as f32;
            }
            each_value(planes, |value| blend(value, luma(means), factor));
        }
        Step::Saturation(factor) => each_pixel(
            planes,
            #[inline(always)]
            |[r, g, b]| {
                let grey = luma([r, g, b]);
                [blend(r, grey, factor), blend(g, grey, factor), blend(b, grey, factor)]
            },
        ),
        Step::Hue(turns) => {
            let sixths = 6.0 * turns.rem_euclid(1.0);
            each_pixel(
                planes,
                #[inline(always)]
                |rgb| turned(rgb, sixths),
            );
        }
        Step::Grey => each_pixel(planes, |rgb| [luma(rgb); 3]),
        Step::Blur(sigma) => blur(planes, side, sigma, scratch),
        Step::Noise(seed) => {
            for (place, value) in planes.iter_mut().enumerate() {
                *value = limited(*value + noise(seed.wrapping_add(place as u32)));
            }
        }
        Step::Solarise => {
            each_value(planes, |value| if value >= 128.0 { 255.0 - value } else { value })
        }
    }
}

#[inline(always)]
fn each_value(planes: &mut [f32], change: impl Fn(f32) -> f32) {
    for value in planes {
        *value = change(*value);
    }
}

#[inline(always)]
fn each_pixel(planes: &mut [f32], change: impl Fn([f32; 3]) -> [f32; 3]) {
    let (reds, others) = planes.split_at_mut(planes.len() / 3);
    let (greens, blues) = others.split_at_mut(reds.len());
    for ((r, g), b) in reds.iter_mut().zip(greens).zip(blues) {
        [*r, *g, *b] = change([*r, *g, *b]);
    }
}

#[inline(always)]
fn sum(values: &[f32]) -> f32 {
    let (chunks, rest) = values.as_chunks::<32>();
    let mut sums = [0.0; 32];
    for chunk in chunks {
        for (sum, value) in sums.iter_mut().zip(chunk) {
            *sum += value;
        }
    }
    sums.iter().chain(rest).sum()
}

// Unlike `f32::min` and `max`, these are one instruction each.
#[inline(always)]
fn least(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn most(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn limited(value: f32) -> f32 {
    least(most(value, 0.0), 255.0)
}

#[inline(always)]
fn blend(value: f32, base: f32, factor: f32) -> f32 {
    limited(base + factor * (value - base))
}

#[inline(always)]
fn luma([r, g, b]: [f32; 3]) -> f32 {
    0.2989 * r + 0.587 * g + 0.114 * b
}

/// Turns the hue by `sixths` of the circle, from 0 to 6. Hues are kept times the chroma, which spares a division.
#[inline(always)]
fn turned([r, g, b]: [f32; 3], sixths: f32) -> [f32; 3] {
    let top = most(most(r, g), b);
    let chroma = top - least(least(r, g), b);
    let not_red = if g == top { 2.0 * chroma + b - r } else { 4.0 * chroma + r - g };
    let hue = sixths * chroma + if r == top { g - b } else { not_red };
    let wrapped = |angle: f32| if angle >= 6.0 * chroma { angle - 6.0 * chroma } else { angle };
    let channel = |offset: f32| {
        let angle = wrapped(wrapped(hue + offset * chroma));
        top - most(least(least(angle, 4.0 * chroma - angle), chroma), 0.0)
    };
    [channel(5.0), channel(3.0), channel(1.0)]
}

/// The sum of the four bytes of a hash, scaled to a mean of 0 and a variance of 1.
#[inline(always)]
fn noise(place: u32) -> f32 {
    let mut hash = (place ^ place >> 16).wrapping_mul(0x85EB_CA6B);
    hash = (hash ^ hash >> 13).wrapping_mul(0xC2B2_AE35);
    hash ^= hash >> 16;
    let pairs = (hash & 0x00FF_00FF) + (hash >> 8 & 0x00FF_00FF);
    (((pairs & 0xFFFF) + (pairs >> 16)) as i32 - 510) as f32 / 147.8
}
