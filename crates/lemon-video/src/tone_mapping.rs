//! Brings high-dynamic-range video (PQ or HLG) to ordinary 8-bit BT.709.
//!
//! The steps and their constants are those of this filter graph of the ffmpeg command:
//! `zscale=t=linear:npl=203,zscale=p=bt709,tonemap=mobius:param=0.7:desat=0:peak=4.926,zscale=t=bt709`.

use ffmpeg_next::color::{Primaries, TransferCharacteristic};
use ffmpeg_next::frame::Video;

/// The luminance of white paper in HDR video (ITU-R BT.2408), in cd/m². Linear light is 1 there.
const REFERENCE_WHITE: f32 = 203.0;
/// The luminance of an HLG display's peak, and the linear light that becomes full white.
const PEAK: f32 = 1000.0 / REFERENCE_WHITE;
/// The linear light up to which nothing is compressed.
const KNEE: f32 = 0.7;
const DISPLAY_GAMMA: f32 = 2.4;
const BT2020_TO_BT709: [[f32; 3]; 3] =
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]];
/// The number of entries in each look-up table.
const LEVELS: usize = 4096;

/// The transfer function of an HDR signal.
#[derive(Clone, Copy, PartialEq)]
enum Transfer {
    PerceptualQuantiser,
    HybridLogGamma,
}

/// The colour space of an HDR frame.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct HdrSignal {
    transfer: Transfer,
    has_wide_gamut: bool,
}

impl HdrSignal {
    /// Returns a frame's signal, or `None` if the frame is not HDR.
    pub fn of(frame: &Video) -> Option<Self> {
        let transfer = match frame.color_transfer_characteristic() {
            TransferCharacteristic::SMPTE2084 => Transfer::PerceptualQuantiser,
            TransferCharacteristic::ARIB_STD_B67 => Transfer::HybridLogGamma,
            _ => return None,
        };
        Some(Self { transfer, has_wide_gamut: frame.color_primaries() != Primaries::BT709 })
    }
}

/// Tone-maps the pixels of one kind of signal.
pub(crate) struct ToneMapper {
    /// The signal that it was made for.
    pub signal: HdrSignal,
    /// The linear light of each level of the signal.
    to_linear: Vec<f32>,
    /// The output for each square root of linear light, whose levels are closer in the dark.
    to_byte: Vec<u8>,
}

impl ToneMapper {
    /// Fills the look-up tables for a signal.
    pub fn new(signal: HdrSignal) -> Self {
        let levels = (0..LEVELS).map(|level| level as f32 / (LEVELS - 1) as f32);
        let linear_light = match signal.transfer {
            Transfer::PerceptualQuantiser => pq_to_linear,
            Transfer::HybridLogGamma => hlg_to_linear,
        };
        let byte_of = |root: f32| (255.0 * root.powf(2.0 / DISPLAY_GAMMA)).round() as u8;
        Self {
            signal,
            to_linear: levels.clone().map(linear_light).collect(),
            to_byte: levels.map(byte_of).collect(),
        }
    }

    /// Returns the bytes of a pixel that has 16 bits for each of red, green and blue.
    pub fn map(&self, pixel: [u16; 3]) -> [u8; 3] {
        let mut light = pixel.map(|sample| self.to_linear[usize::from(sample) * LEVELS / 65536]);
        if self.signal.has_wide_gamut {
            let [red, green, blue] = light;
            light = BT2020_TO_BT709.map(|row| row[0] * red + row[1] * green + row[2] * blue);
        }
        // One factor for all three channels keeps the hue.
        let brightest = light[0].max(light[1]).max(light[2]);
        let factor = if brightest > KNEE { compressed(brightest) / brightest } else { 1.0 };
        light.map(|channel| {
            let root = (channel * factor).clamp(0.0, 1.0).sqrt();
            self.to_byte[(root * (LEVELS - 1) as f32 + 0.5) as usize]
        })
    }
}

/// Bends light above the knee along a Möbius curve, which leaves it smoothly and is 1 at the peak.
fn compressed(light: f32) -> f32 {
    let headroom = 1.0 - KNEE;
    let bend = 1.0 / headroom - 1.0 / (PEAK - KNEE);
    let excess = light - KNEE;
    KNEE + excess / (1.0 + bend * excess)
}

/// Applies the electro-optical transfer function of SMPTE ST 2084.
fn pq_to_linear(signal: f32) -> f32 {
    const M1: f32 = 2610.0 / 16384.0;
    const M2: f32 = 2523.0 / 32.0;
    const C1: f32 = 107.0 / 128.0;
    const C2: f32 = 2413.0 / 128.0;
    const C3: f32 = 2392.0 / 128.0;
    const MAX_LUMINANCE: f32 = 10_000.0;
    let root = signal.powf(1.0 / M2);
    let fraction = ((root - C1).max(0.0) / (C2 - C3 * root)).powf(1.0 / M1);
    fraction * MAX_LUMINANCE / REFERENCE_WHITE
}

/// Undoes the camera's curve of ITU-R BT.2100, and applies the display's gamma to each channel.
fn hlg_to_linear(signal: f32) -> f32 {
    const A: f32 = 0.178_832_77;
    const B: f32 = 0.284_668_92;
    const C: f32 = 0.559_910_7;
    const SYSTEM_GAMMA: f32 = 1.2;
    let scene_light =
        if signal <= 0.5 { signal * signal / 3.0 } else { (((signal - C) / A).exp() + B) / 12.0 };
    scene_light.powf(SYSTEM_GAMMA) * PEAK
}
