//! The iterations of k-means, which leave out nearly all of Lloyd's work.
//!
//! A row is compared only with the centroids around its own, and only once they have moved enough
//! to matter. It moves by Hartigan's rule, which counts its own pull on both centroids. A centroid
//! is updated by the rows that came and went.

use rayon::prelude::*;

use crate::control::Meter;
use crate::matrix::Matrix;
use crate::vectors::{add_offset, products, push_offset};
use crate::{Result, Rows};

const COMPARED_AT_ONCE: usize = 32;
const ROWS_A_TASK: usize = 512;
/// How much of a centroid's drift is taken to be towards or away from a given row.
const WEAR: f32 = 0.4;

/// Each cluster's neighbours, and the clusters in an order that keeps centroids in cache.
pub(crate) struct Neighbourhood {
    pub order: Vec<u32>,
    pub lists: Vec<Vec<u32>>,
}

/// Rows in clusters, each centroid being the mean of its rows.
pub(crate) struct Partition<'a> {
    pub x: &'a Rows<'a>,
    pub centroids: Vec<f32>,
    pub labels: Vec<u32>,
    sizes: Vec<u32>,
    /// How much closer another centroid must come before a row moves.
    margins: Vec<f32>,
    /// How far each centroid went in the last update.
    drifts: Vec<f32>,
}

impl<'a> Partition<'a> {
    pub fn new(x: &'a Rows, centroids: Vec<f32>, labels: Vec<u32>, meter: Meter) -> Result<Self> {
        let k = centroids.len() / x.columns();
        let mut changes = vec![Vec::new(); k];
        (0..).zip(&labels).for_each(|(row, &label)| changes[label as usize].push((row, 1)));
        let (sizes, margins, drifts) = (vec![0; k], vec![0.0; x.count()], vec![0.0; k]);
        let mut partition = Self { x, centroids, labels, sizes, margins, drifts };
        partition.update(&changes, meter)?;
        Ok(partition)
    }

    pub fn centroids(&self) -> Matrix<'_> {
        Matrix::new(&self.centroids, self.x.columns())
    }

    /// Gives rows new labels, and says whether any differed.
    pub fn relabel(
        &mut self,
        moves: impl IntoIterator<Item = (u32, u32)>,
        meter: Meter,
    ) -> Result<bool> {
        let mut changes = vec![Vec::new(); self.sizes.len()];
        for (row, label) in moves {
            let before = std::mem::replace(&mut self.labels[row as usize], label);
            if before != label {
                changes[before as usize].push((row, -1));
                changes[label as usize].push((row, 1));
            }
        }
        self.update(&changes, meter)?;
        Ok(changes.iter().any(|changes| !changes.is_empty()))
    }

    /// `changes` are the rows that have joined (1) or left (-1) each cluster.
    fn update(&mut self, changes: &[Vec<(u32, i8)>], meter: Meter) -> Result<()> {
        let x = self.x;
        let clusters = (
            self.centroids.par_chunks_mut(x.columns()),
            &mut self.sizes,
            &mut self.drifts,
            changes,
        );
        clusters.into_par_iter().try_for_each(|(centroid, size, drift, changes)| {
            *size = changes
                .iter()
                .fold(*size, |size, &(_, sign)| size.wrapping_add_signed(sign.into()));
            *drift = 0.0;
            if *size == 0 || changes.is_empty() {
                return Ok(());
            }
            let mut pull = vec![0.0; x.columns()];
            for sign in [1, -1] {
                let rows = changes
                    .iter()
                    .filter(|change| change.1 == sign)
                    .map(|change| change.0 as usize);
                x.each(rows, |row| add_offset(&mut pull, sign.into(), row, centroid));
            }
            let share = f64::from(*size).recip();
            centroid.iter_mut().zip(&pull).for_each(|(mean, pull)| *mean += (pull * share) as f32);
            *drift = (pull.iter().map(|pull| pull * pull).sum::<f64>().sqrt() * share) as f32;
            meter.aside().finish()
        })
    }

    /// One iteration, over every row or only those that may move. Says whether any did.
    pub fn step(&mut self, around: &Neighbourhood, every_row: bool, meter: Meter) -> Result<bool> {
        let due = self.due(around, every_row);
        let tasks = around.order.iter().flat_map(|&label| due[label as usize].chunks(ROWS_A_TASK));
        let tasks: Vec<_> = tasks.collect();
        let found = tasks.par_iter().map_init(Default::default, |spare, rows| {
            meter.aside().finish()?;
            let label = self.labels[rows[0] as usize];
            Ok(self.compare(rows, label, &around.lists[label as usize], spare))
        });
        let found: Vec<_> = found.collect::<Result<_>>()?;
        let found = || tasks.iter().copied().flatten().zip(found.iter().flatten());
        found().for_each(|(&row, &(_, margin))| self.margins[row as usize] = margin);
        self.relabel(found().map(|(&row, &(label, _))| (row, label)), meter)
    }

    /// Each cluster's rows whose margins the centroids' drift may have used up.
    fn due(&mut self, around: &Neighbourhood, every_row: bool) -> Vec<Vec<u32>> {
        let wear = |(own, list): (&f32, &Vec<u32>)| {
            let others: f32 = list.iter().map(|&other| self.drifts[other as usize]).sum();
            WEAR * (own + others / list.len() as f32)
        };
        let wear: Vec<_> = self.drifts.par_iter().zip(&around.lists).map(wear).collect();
        let mut due = vec![Vec::new(); self.sizes.len()];
        for (row, (margin, &label)) in (0..).zip(self.margins.iter_mut().zip(&self.labels)) {
            *margin -= wear[label as usize];
            if every_row || *margin < 0.0 {
                due[label as usize].push(row);
            }
        }
        due
    }

    /// The best cluster and the margin for each of some rows of the cluster `own`.
    fn compare(
        &self,
        rows: &[u32],
        own: u32,
        others: &[u32],
        [neighbours, offsets]: &mut [Vec<f32>; 2],
    ) -> Vec<(u32, f32)> {
        let (centroids, columns) = (self.centroids(), self.x.columns());
        let origin = centroids.row(own as usize);
        let size = |label: u32| self.sizes[label as usize].max(1) as f32;
        neighbours.clear();
        let describe = |&label: &u32| {
            let length = push_offset(neighbours, centroids.row(label as usize), origin);
            (length, if label == own { f32::INFINITY } else { size(label) / (size(label) + 1.0) })
        };
        let (lengths, joining): (Vec<_>, Vec<_>) = others.iter().map(describe).unzip();
        let leaving = if size(own) > 1.0 { size(own) / (size(own) - 1.0) } else { 0.0 };

        let mut found = Vec::with_capacity(rows.len());
        for rows in rows.chunks(COMPARED_AT_ONCE) {
            offsets.clear();
            let mut from_own = Vec::with_capacity(rows.len());
            let rows = rows.iter().map(|&row| row as usize);
            self.x.each(rows, |row| from_own.push(push_offset(offsets, row, origin)));
            let table = products(Matrix::new(offsets, columns), Matrix::new(neighbours, columns));
            for (products, from_own) in table.chunks(others.len()).zip(from_own) {
                let (mut best, mut least, mut second) = (own, leaving * from_own, f32::MAX);
                for (i, &label) in others.iter().enumerate() {
                    let distance =
                        (from_own - 2.0 * products[i] + lengths[i]).max(f32::MIN_POSITIVE);
                    let cost = joining[i] * distance;
                    if cost < least {
                        (best, least, second) = (label, cost, least);
                    } else if cost < second {
                        second = cost;
                    }
                }
                found.push((best, second.sqrt() - least.sqrt()));
            }
        }
        found
    }
}
