//! Tables of the crate's own: centroids, and blocks of rows.

use std::slice::ChunksExact;

/// 32-bit rows, one after the other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a> {
    pub values: &'a [f32],
    pub columns: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        Self { values, columns }
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub fn rows(&self) -> ChunksExact<'a, f32> {
        self.values.chunks_exact(self.columns)
    }

    pub fn mean(&self) -> Vec<f32> {
        let mut sums = vec![0.0f64; self.columns];
        for row in self.rows() {
            sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        sums.into_iter().map(|sum| (sum / self.count() as f64) as f32).collect()
    }
}

/// The members of each group, in ascending order.
pub(crate) fn group(labels: impl IntoIterator<Item = u32>, groups: usize) -> Vec<Vec<u32>> {
    let mut members = vec![Vec::new(); groups];
    for (member, label) in labels.into_iter().enumerate() {
        members[label as usize].push(member as u32);
    }
    members
}
