//! Short sketches of rows, between which distances are never longer than between the rows.
//!
//! A sketch is a row's coordinates on the leading principal axes, then the length of what is left.
//! Embeddings keep most of their spread in a few dozen axes, so comparing sketches rules out
//! nearly every centroid for a tenth of the arithmetic. Rows with no such axes are only centred.

use rayon::prelude::*;

use crate::Rows;
use crate::kernel::Targets;
use crate::matrix::Matrix;
use crate::vectors::{distance, products, push_offset, squared_length};

/// Numbers of axes to choose from.
const AXES: [usize; 5] = [24, 36, 48, 72, 108];
/// With fewer centroids or rows than this, finding the axes costs more than it saves.
const FEWEST_CENTROIDS: usize = 256;
const FEWEST_ROWS: usize = 2048;
const FITTED_CENTROIDS: usize = 1024;
const TRIAL_CENTROIDS: usize = 4096;
const TRIAL_ROWS: usize = 48;
/// A distance taken alone costs this many times one that is part of a matrix product.
const RESCORING_COST: usize = 12;
/// Well above the rounding error of a squared distance, as a share of the squared lengths.
const ROUNDING: f32 = 1e-5;
const SKETCHED_AT_ONCE: usize = 16;

pub(crate) struct Projection {
    /// Sketches are taken from here: far from the data, rounding would swamp the differences.
    origin: Vec<f32>,
    /// Orthonormal rows, or none to keep every column.
    axes: Vec<f32>,
}

impl Projection {
    /// Only moves the origin into the data.
    pub fn centring(centroids: Matrix) -> Self {
        let sample = Rows::from(centroids).spread(FITTED_CENTROIDS);
        Self { origin: Matrix::new(&sample, centroids.columns).mean(), axes: Vec::new() }
    }

    /// The one under which a trial finds it cheapest to look for the centroids of `x` that lie
    /// within `share` of the nearest one's squared distance.
    pub fn choose(x: &Rows, centroids: Matrix, share: f32) -> Self {
        let (columns, k) = (centroids.columns, centroids.count());
        let plain = Self::centring(centroids);
        let choices: Vec<_> = AXES.into_iter().filter(|axes| 2 * axes <= columns).collect();
        let worth_it = k >= FEWEST_CENTROIDS && x.count() >= FEWEST_ROWS;
        let Some(&most) = choices.last().filter(|_| worth_it) else { return plain };

        let (rows, others) = (x.spread(TRIAL_ROWS), Rows::from(centroids).spread(TRIAL_CENTROIDS));
        let (rows, others) = (Matrix::new(&rows, columns), Matrix::new(&others, columns));
        let fitted =
            plain.sketch(Matrix::new(&Rows::from(centroids).spread(FITTED_CENTROIDS), columns));
        let (axes, nearest) = rayon::join(
            || principal_axes(Matrix::new(&fitted, columns), most),
            || least_distances(rows, centroids),
        );
        let with = |count: usize| Self {
            origin: plain.origin.clone(),
            axes: axes[..count * columns].to_vec(),
        };
        // Roughly how many sketches the walls of a search leave to be scanned.
        let scanned = (k as f32 * (FEWEST_CENTROIDS as f32 / k as f32).powf(0.3)) as usize;
        let cost = |count: usize| {
            let projection = with(count);
            let (rows, sketches) = (projection.sketch(rows), projection.sketch(others));
            let close = |(row, nearest): (&[f32], &f32)| {
                sketches
                    .chunks(count + 1)
                    .filter(|other| distance(row, other) < share * nearest)
                    .count()
            };
            let rescored = rows.chunks(count + 1).zip(&nearest).map(close).sum::<usize>() * k;
            let rescored = rescored / others.count() / nearest.len();
            count * (scanned + columns) + RESCORING_COST * columns * rescored
        };
        let cheapest = choices.into_par_iter().map(|count| (cost(count), count)).min();
        match cheapest.filter(|&(cost, _)| cost < scanned * columns) {
            Some((_, count)) => with(count),
            None => plain,
        }
    }

    /// The length of a sketch.
    pub fn columns(&self) -> usize {
        if self.axes.is_empty() {
            self.origin.len()
        } else {
            self.axes.len() / self.origin.len() + 1
        }
    }

    pub fn sketch(&self, rows: Matrix) -> Vec<f32> {
        let axes = Matrix::new(&self.axes, rows.columns);
        let mut sketches = Vec::with_capacity(rows.count() * self.columns());
        let (mut offsets, mut lengths) = (Vec::new(), Vec::new());
        for block in rows.values.chunks(SKETCHED_AT_ONCE * rows.columns) {
            let shift = |row| push_offset(&mut offsets, row, &self.origin);
            lengths.extend(block.chunks(rows.columns).map(shift));
            if self.axes.is_empty() {
                sketches.extend_from_slice(&offsets);
            } else {
                let coordinates = products(Matrix::new(&offsets, rows.columns), axes);
                for (leading, length) in coordinates.chunks(axes.count()).zip(&lengths) {
                    // Too long a rest shortens distances; too short a one could lengthen them.
                    let rest = (length - squared_length(leading)).max(0.0) + ROUNDING * length;
                    sketches.extend(leading.iter().copied().chain([rest.sqrt()]));
                }
            }
            offsets.clear();
            lengths.clear();
        }
        sketches
    }
}

/// How far, squared, the sketch of a row within `distance` can lie from one of squared `length`.
pub(crate) fn reach(length: f32, distance: f32) -> f32 {
    distance + 10.0 * ROUNDING * (length + distance) + f32::MIN_POSITIVE
}

/// The kernel's score for a sketch at squared distance `reach` from one of squared `length`.
pub(crate) fn floor(length: f32, reach: f32) -> f32 {
    0.5 * (length - reach)
}

/// Adds a sketch, so that the nearest one has the highest score.
pub(crate) fn push_sketch(targets: &mut Targets, sketch: &[f32]) {
    targets.push(sketch, -0.5 * squared_length(sketch));
}

fn least_distances(rows: Matrix, centroids: Matrix) -> Vec<f32> {
    let mut least = vec![f32::INFINITY; rows.count()];
    for centroid in centroids.rows() {
        for (least, row) in least.iter_mut().zip(rows.rows()) {
            *least = least.min(distance(row, centroid));
        }
    }
    least
}

/// Roughly the `count` axes of most spread, by subspace iteration. Any axes give right answers.
fn principal_axes(centred: Matrix, count: usize) -> Vec<f32> {
    let column = |column| centred.rows().map(move |row| row[column]);
    // Scaled so that the products neither overflow nor vanish.
    let scale = centred.values.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()));
    let transposed: Vec<_> = (0..centred.columns).flat_map(column).map(|v| v / scale).collect();
    let mut axes = orthonormal(&Rows::from(centred).spread(count), centred.columns);
    for _ in 0..2 {
        let weights = products(Matrix::new(&axes, centred.columns), centred);
        let [weights, transposed] =
            [&weights, &transposed].map(|m| Matrix::new(m, centred.count()));
        axes = orthonormal(&products(weights, transposed), centred.columns);
    }
    axes
}

/// Gram-Schmidt. A row that adds no direction becomes zero.
fn orthonormal(rows: &[f32], columns: usize) -> Vec<f32> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut axes: Vec<f64> = Vec::with_capacity(rows.len());
    for row in rows.chunks(columns) {
        let mut row: Vec<_> = row.iter().copied().map(f64::from).collect();
        let before = dot(&row, &row);
        for axis in axes.chunks(columns) {
            let along = dot(&row, axis);
            row.iter_mut().zip(axis).for_each(|(value, axis)| *value -= along * axis);
        }
        let after = dot(&row, &row);
        let scale = if after > 1e-10 * before { after.sqrt().recip() } else { 0.0 };
        axes.extend(row.iter().map(|value| value * scale));
    }
    axes.into_iter().map(|value| value as f32).collect()
}
