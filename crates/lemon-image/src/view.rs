//! The chances of a view, and the plan that is drawn from them.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Crop, Error};

const ASPECTS: (f32, f32) = (3.0 / 4.0, 4.0 / 3.0);
const CROP_TRIES: usize = 10;

/// How one view is made. The fields that are named after a change are its probability.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct View {
    /// The side of the square result.
    pub size: u32,
    /// The least and the most of the picture's area that the crop covers.
    pub area: (f32, f32),
    pub flip: f32,
    pub jitter: f32,
    /// How far the jitter moves brightness, contrast, saturation and hue.
    pub strengths: (f32, f32, f32, f32),
    pub grey: f32,
    pub blur: f32,
    /// The range of the blur's standard deviation.
    pub sigma: (f32, f32),
    pub noise: f32,
    pub solarise: f32,
}

/// A change of colours, on values from 0 to 255. Each is defined as in torchvision.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Step {
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    /// In turns.
    Hue(f32),
    Grey,
    /// Gaussian, with this standard deviation.
    Blur(f32),
    /// Close to Gaussian, with a standard deviation of 1, from this seed.
    Noise(u32),
    Solarise,
}

/// A view with all its chances decided.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Plan {
    pub size: u32,
    pub crop: Crop,
    pub flip: bool,
    pub steps: Vec<Step>,
}

/// One plan for each view of a picture of `size`. The seed decides all of them.
pub fn plan_views(size: (u32, u32), views: &[View], seed: u64) -> Result<Vec<Plan>, Error> {
    if size.0 == 0 || size.1 == 0 {
        return Err(Error::Invalid("a picture needs pixels"));
    }
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Ok(views.iter().map(|view| view.plan(size, &mut rng)).collect())
}

fn between(rng: &mut ChaCha8Rng, (low, high): (f32, f32)) -> f32 {
    low + (high - low) * rng.random::<f32>()
}

fn happens(rng: &mut ChaCha8Rng, chance: f32) -> bool {
    rng.random::<f32>() < chance
}

impl View {
    fn plan(&self, size: (u32, u32), rng: &mut ChaCha8Rng) -> Plan {
        let (crop, flip, mut steps) = (self.crop(size, rng), happens(rng, self.flip), Vec::new());
        if happens(rng, self.jitter) {
            let (brightness, contrast, saturation, hue) = self.strengths;
            let mut factor = |reach: f32| between(rng, ((1.0 - reach).max(0.0), 1.0 + reach));
            steps.push(Step::Brightness(factor(brightness)));
            steps.push(Step::Contrast(factor(contrast)));
            steps.push(Step::Saturation(factor(saturation)));
            steps.extend((hue > 0.0).then(|| Step::Hue(between(rng, (-hue, hue)))));
            steps.shuffle(rng);
        }
        steps.extend(happens(rng, self.grey).then_some(Step::Grey));
        steps.extend(happens(rng, self.blur).then(|| Step::Blur(between(rng, self.sigma))));
        steps.extend(happens(rng, self.noise).then(|| Step::Noise(rng.random())));
        steps.extend(happens(rng, self.solarise).then_some(Step::Solarise));
        Plan { size: self.size, crop, flip, steps }
    }

    /// If no drawn crop fits, it is the largest central one of an allowed shape.
    fn crop(&self, (width, height): (u32, u32), rng: &mut ChaCha8Rng) -> Crop {
        for _ in 0..CROP_TRIES {
            let area = width as f32 * height as f32 * between(rng, self.area);
            let aspect = between(rng, (ASPECTS.0.ln(), ASPECTS.1.ln())).exp();
            let (w, h) =
                ((area * aspect).sqrt().round() as u32, (area / aspect).sqrt().round() as u32);
            if (1..=width).contains(&w) && (1..=height).contains(&h) {
                return (rng.random_range(0..=width - w), rng.random_range(0..=height - h), w, h);
            }
        }
        let w = width.min((height as f32 * ASPECTS.1).round() as u32);
        let h = height.min((width as f32 / ASPECTS.0).round() as u32);
        ((width - w) / 2, (height - h) / 2, w, h)
    }
}
