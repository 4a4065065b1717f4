//! Separable Gaussian blur, out to three standard deviations, with mirrored edges.

const LANES: usize = 32;

/// Blurs square planes in place.
#[inline(always)]
pub fn blur(planes: &mut [f32], side: usize, sigma: f32, scratch: &mut Vec<f32>) {
    let radius = ((3.0 * sigma).ceil() as usize).min(side - 1);
    if radius == 0 {
        return;
    }
    let bell = |tap: usize| (-0.5 * ((tap as f32 - radius as f32) / sigma).powi(2)).exp();
    let total: f32 = (0..=2 * radius).map(bell).sum();
    let weights: Vec<f32> = (0..=2 * radius).map(|tap| bell(tap) / total).collect();

    // Rows are padded to whole vectors, and the blurred ones get their mirror images above and below.
    let stride = side.next_multiple_of(LANES);
    scratch.resize((side + 2 * radius + 2) * stride + 2 * radius, 0.0);
    let (rows, rest) = scratch.split_at_mut((side + 2 * radius) * stride);
    let (result, line) = rest.split_at_mut(stride);
    for plane in planes.chunks_exact_mut(side * side) {
        for (row, target) in
            plane.chunks_exact(side).zip(rows.chunks_exact_mut(stride).skip(radius))
        {
            line[radius..][..side].copy_from_slice(row);
            for step in 1..=radius {
                line[radius - step] = row[step];
                line[radius + side - 1 + step] = row[side - 1 - step];
            }
            convolve(line, 1, &weights, target);
        }
        for step in 1..=radius {
            let last = radius + side - 1;
            for (from, to) in [(radius + step, radius - step), (last - step, last + step)] {
                rows.copy_within(from * stride..(from + 1) * stride, to * stride);
            }
        }
        for (number, row) in plane.chunks_exact_mut(side).enumerate() {
            convolve(&rows[number * stride..], stride, &weights, result);
            row.copy_from_slice(&result[..side]);
        }
    }
}

/// Each target is the weighted sum of values that lie `step` apart, from its own place on.
#[inline(always)]
fn convolve(values: &[f32], step: usize, weights: &[f32], target: &mut [f32]) {
    for (number, chunk) in target.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        let mut sums = [0.0; LANES];
        for (tap, weight) in weights.iter().enumerate() {
            let inputs = &values[number * LANES + tap * step..][..LANES];
            for (sum, input) in sums.iter_mut().zip(inputs) {
                *sum += weight * input;
            }
        }
        *chunk = sums;
    }
}
