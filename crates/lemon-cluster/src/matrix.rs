//! The rows that are clustered.

use rayon::prelude::*;

use crate::error::require;
use crate::{Error, Result};

/// Squares of larger values, summed, would overflow 32-bit floats.
const LARGEST_VALUE: f32 = 1e15;

/// A borrowed table of finite numbers, row after row.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    values: &'a [f32],
    columns: usize,
}

impl<'a> Matrix<'a> {
    /// Checks that there is something to cluster, and that every value is a usable number.
    pub fn new(values: &'a [f32], columns: usize) -> Result<Self> {
        require(!values.is_empty() && values.len().is_multiple_of(columns), || {
            format!("the input is empty or ragged: {} values in {columns} columns", values.len())
        })?;
        let matrix = Self::trusted(values, columns);
        require(matrix.rows() < u32::MAX as usize, || "more than 4 billion rows".into())?;
        let bad = |row: &[f32]| !row.iter().fold(true, |ok, v| ok & (v.abs() <= LARGEST_VALUE));
        match values.par_chunks(columns).position_first(bad) {
            Some(row) => Err(Error::Argument(format!(
                "row {row} holds NaN, infinity or a value beyond {LARGEST_VALUE:e}"
            ))),
            None => Ok(matrix),
        }
    }

    pub(crate) fn trusted(values: &'a [f32], columns: usize) -> Self {
        Self { values, columns }
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    /// How many numbers a row has.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// One row.
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    /// A copy of some rows.
    pub(crate) fn gather(&self, rows: impl IntoIterator<Item = usize>) -> Vec<f32> {
        let mut values = Vec::new();
        rows.into_iter().for_each(|row| values.extend_from_slice(self.row(row)));
        values
    }

    /// Writes the mean of some rows, of which there must be at least one.
    pub(crate) fn mean_into(&self, rows: impl ExactSizeIterator<Item = usize>, mean: &mut [f32]) {
        let count = rows.len() as f64;
        let mut sum = vec![0.0f64; self.columns];
        for row in rows {
            sum.iter_mut().zip(self.row(row)).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        mean.iter_mut().zip(sum).for_each(|(mean, sum)| *mean = (sum / count) as f32);
    }
}

/// Squared Euclidean distance, summed in independent lanes so that it vectorises.
#[inline]
pub(crate) fn distance(a: &[f32], b: &[f32]) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut lanes = [0.0f32; 16];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..16 {
            lanes[lane] += (a[lane] - b[lane]) * (a[lane] - b[lane]);
        }
    }
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| (a - b) * (a - b));
    lanes.into_iter().chain(rest).sum()
}

/// The members of each group, in ascending order.
pub(crate) fn group(labels: impl IntoIterator<Item = u32>, groups: usize) -> Vec<Vec<u32>> {
    let mut members = vec![Vec::new(); groups];
    for (member, label) in labels.into_iter().enumerate() {
        members[label as usize].push(member as u32);
    }
    members
}
