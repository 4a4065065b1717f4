//! Cells of directions, so that a row is compared only with the rows in the cells around it.

use rand::SeedableRng;
use rand::seq::IteratorRandom;

use crate::control::Meter;
use crate::error::require;
use crate::kmeans::fit;
use crate::matrix::Matrix;
use crate::projection::Projection;
use crate::search::Search;
use crate::vectors::dot;
use crate::{Random, Result, Rows};

/// Up to this many rows share one cell, which makes the search exhaustive.
const ONE_CELL: usize = 50_000;
const TRAINING_ROWS_A_CELL: usize = 32;
const TRIAL_PAIRS: usize = 2000;
/// Of the pairs that are only just duplicates. Closer pairs are found more surely.
const WANTED_RECALL: f64 = 0.995;

pub(crate) struct Cells {
    centroids: Vec<f32>,
    projection: Projection,
    pub count: usize,
    /// How many cells a row must look into.
    pub searched: usize,
}

impl Cells {
    pub fn new(x: &Rows, threshold: f32, meter: Meter) -> Result<Self> {
        let count = if x.count() > ONE_CELL { 2 * x.count().isqrt() } else { 1 };
        let mut random = Random::seed_from_u64(0);
        let rows = (0..x.count()).sample(&mut random, count * TRAINING_ROWS_A_CELL);
        let sample = unit_rows(x, rows.into_iter())?;
        let sample = Matrix::new(&sample, x.columns());
        let fitted = fit(&sample.into(), count, 8, &mut random, meter)?.centroids;
        // Cells that are finer than the threshold would only have to be searched together.
        let mut centroids = Vec::new();
        for centroid in fitted.chunks(x.columns()) {
            meter.aside().finish()?;
            let close = |other| {
                dot(centroid, other)
                    > threshold * (dot(centroid, centroid) * dot(other, other)).sqrt()
            };
            if !centroids.chunks(x.columns()).any(close) {
                centroids.extend_from_slice(centroid);
            }
        }
        let count = centroids.len() / x.columns();
        let projection = Projection::centring(Matrix::new(&centroids, x.columns()));
        let mut cells = Self { centroids, projection, count, searched: count };
        if count > 1 {
            let rows = (0..x.count()).sample(&mut random, TRIAL_PAIRS);
            let rows = unit_rows(x, rows.into_iter())?;
            cells.searched =
                cells.needed(Matrix::new(&rows, x.columns()), threshold, meter.aside())?;
        }
        Ok(cells)
    }

    /// Turns each of some rows by the threshold's angle, and sees how far down the list of the
    /// result the row's own cell comes.
    fn needed(&self, rows: Matrix, threshold: f32, meter: Meter) -> Result<usize> {
        let (count, sine) = (rows.count(), (1.0 - threshold * threshold).sqrt());
        let mut turned = Vec::new();
        for (number, row) in rows.rows().enumerate() {
            // Real rows differ in some directions more than in others, and so must these.
            let (from, to) = (rows.row((number + 1) % count), rows.row((number + 2) % count));
            let mut side: Vec<_> = from.iter().zip(to).map(|(from, to)| to - from).collect();
            let along = dot(&side, row);
            side.iter_mut().zip(row).for_each(|(side, value)| *side -= along * value);
            let length = dot(&side, &side).sqrt().max(1e-20);
            turned
                .extend(row.iter().zip(side).map(|(v, side)| threshold * v + sine * side / length));
        }
        let homes = self.lists(rows, 1, meter)?;
        let lists = self.lists(Matrix::new(&turned, rows.columns), self.count / 2, meter)?;
        let place = |(list, home): (&Vec<u32>, &Vec<u32>)| list.iter().position(|&c| c == home[0]);
        let mut places: Vec<_> =
            lists.iter().zip(&homes).map(|pair| place(pair).unwrap_or(self.count)).collect();
        places.sort_unstable();
        Ok((1 + places[(WANTED_RECALL * count as f64) as usize]).min(self.count))
    }

    /// The cells that each of some unit rows must look into. The first is its own.
    pub fn around(&self, rows: Matrix, meter: Meter) -> Result<Vec<Vec<u32>>> {
        self.lists(rows, self.searched, meter)
    }

    fn lists(&self, rows: Matrix, length: usize, meter: Meter) -> Result<Vec<Vec<u32>>> {
        let search =
            Search::new(Matrix::new(&self.centroids, rows.columns), &self.projection, meter)?;
        search.shortlists(&rows.into(), length, usize::MAX, meter)
    }
}

/// A copy of some rows, each scaled to length 1.
pub(crate) fn unit_rows(x: &Rows, rows: impl ExactSizeIterator<Item = usize>) -> Result<Vec<f32>> {
    let (mut values, mut spare) = (Vec::with_capacity(rows.len() * x.columns()), Vec::new());
    for number in rows {
        let row = x.row(number, &mut spare);
        let length = precise_dot(row, row).sqrt();
        require(length > 0.0, || format!("row {number} is all zeros, so it has no direction"))?;
        values.extend(row.iter().map(|&value| (f64::from(value) * length.recip()) as f32));
    }
    Ok(values)
}

pub(crate) fn precise_dot(a: &[f32], b: &[f32]) -> f64 {
    let mut lanes = [0.0; 8];
    for (a, b) in a.chunks(8).zip(b.chunks(8)) {
        for (lane, (&a, &b)) in lanes.iter_mut().zip(a.iter().zip(b)) {
            *lane += f64::from(a) * f64::from(b);
        }
    }
    lanes.iter().sum()
}
