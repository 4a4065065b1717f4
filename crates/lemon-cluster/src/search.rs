//! Nearest rows by Euclidean distance, on top of the kernel.

use rayon::prelude::*;

use crate::kernel::{BLOCK_ROWS, Targets};
use crate::matrix::distance;
use crate::{Control, Matrix, Result};

/// A row's centroid, and the squared distance to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nearest {
    pub label: u32,
    pub distance: f32,
}

/// Some centroids, ready for searching.
pub(crate) struct Search<'a> {
    centroids: Matrix<'a>,
    labels: Vec<u32>,
    /// Scores are taken from here: far from the data, rounding would swamp the differences.
    origin: Vec<f32>,
    targets: Targets,
}

impl<'a> Search<'a> {
    pub fn all(centroids: Matrix<'a>) -> Self {
        Self::among(centroids, (0..centroids.rows() as u32).collect())
    }

    pub fn among(centroids: Matrix<'a>, labels: Vec<u32>) -> Self {
        let mut origin = vec![0.0; centroids.columns()];
        centroids.mean_into(labels.iter().map(|&label| label as usize), &mut origin);
        let mut targets = Targets::new(centroids.columns());
        let mut shifted = Vec::new();
        for &label in &labels {
            let centroid = centroids.row(label as usize);
            shifted.clear();
            shifted.extend(centroid.iter().zip(&origin).map(|(value, origin)| value - origin));
            // The nearest centroid c has the largest x.c - |c|^2 / 2.
            targets.push(&shifted, -0.5 * distance(centroid, &origin));
        }
        Self { centroids, labels, origin, targets }
    }

    fn with_shifted<T>(&self, rows: &[&[f32]], work: impl FnOnce(&[&[f32]]) -> T) -> T {
        let mut shifted = Vec::with_capacity(rows.len() * self.origin.len());
        for row in rows {
            shifted.extend(row.iter().zip(&self.origin).map(|(value, origin)| value - origin));
        }
        work(&shifted.chunks(self.origin.len()).collect::<Vec<_>>())
    }

    /// The nearest centroid of each of a block of rows.
    pub fn nearest(&self, rows: &[&[f32]]) -> Vec<Nearest> {
        let best = self.with_shifted(rows, |queries| self.targets.best(queries, f32::MIN));
        let measure = |(best, row): (Option<(usize, f32)>, &&[f32])| {
            let label = self.labels[best.map_or(0, |(target, _)| target)];
            Nearest { label, distance: distance(row, self.centroids.row(label as usize)) }
        };
        best.into_iter().zip(rows).map(measure).collect()
    }

    /// The `count` nearest centroids of each of a block of rows, nearest first.
    pub fn shortlists(&self, rows: &[&[f32]], count: usize) -> Vec<Vec<u32>> {
        let mut lists = vec![Vec::<(f32, u32)>::with_capacity(count + 1); rows.len()];
        self.with_shifted(rows, |queries| {
            self.targets.scan(queries, &mut vec![f32::MIN; rows.len()], |query, target, score| {
                let list = &mut lists[query];
                let place = list.partition_point(|&(other, _)| other >= score);
                list.insert(place, (score, self.labels[target]));
                list.truncate(count);
                if list.len() == count { list[count - 1].0 } else { f32::MIN }
            });
        });
        lists.iter().map(|list| list.iter().map(|&(_, label)| label).collect()).collect()
    }

    /// Runs `work` over all rows of `x`, a block at a time, on all threads.
    pub fn over<T: Send>(
        &self,
        x: Matrix,
        control: &Control,
        work: impl Fn(&Self, &[&[f32]]) -> Vec<T> + Sync,
    ) -> Result<Vec<T>> {
        let blocks = (0..x.rows()).into_par_iter().step_by(BLOCK_ROWS).map(|start| {
            let end = x.rows().min(start + BLOCK_ROWS);
            control.advance((end - start) * self.targets.len())?;
            Ok(work(self, &(start..end).map(|row| x.row(row)).collect::<Vec<_>>()))
        });
        Ok(blocks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// The true nearest centroid of every row.
pub(crate) fn assign(x: Matrix, centroids: Matrix, control: &Control) -> Result<Vec<Nearest>> {
    Search::all(centroids).over(x, control, Search::nearest)
}
