//! Near-duplicates by cosine similarity.
//!
//! Rows are visited in order, and a row is dropped only for a row that was kept. A slow drift
//! therefore leaves a trail of rows, and a parked scope costs one comparison a row.

use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rayon::prelude::*;

use crate::error::require;
use crate::kernel::{BLOCK_ROWS, Targets};
use crate::kmeans::fit;
use crate::search::Search;
use crate::{Control, Matrix, Random, Result};

/// Up to this many rows, each is compared with every kept row. Above it, only with those in the
/// nearest few of about sqrt(rows) cells.
const EXHAUSTIVE_ROWS: usize = 50_000;
const CELLS_SEARCHED: usize = 12;
const TRAINING_ROWS_A_CELL: usize = 32;
/// Rows that are looked up together among those kept before them.
const BATCH_ROWS: usize = 2048;

/// For each row, the kept row that stands for it: itself, or an earlier one whose cosine
/// similarity to it is above `threshold`.
pub fn representatives(x: Matrix, threshold: f32, control: &Control) -> Result<Vec<u32>> {
    require((-1.0..=1.0).contains(&threshold), || {
        format!("threshold is a cosine similarity from -1 to 1, not {threshold}")
    })?;
    let cells = if x.rows() > EXHAUSTIVE_ROWS { x.rows().isqrt() } else { 1 };
    let searched = CELLS_SEARCHED.min(cells);
    let training = if cells > 1 { 4 * cells * cells * TRAINING_ROWS_A_CELL } else { 0 };
    control.expect(training + x.rows() * (cells + searched * x.rows() / cells / 2));
    // Rounding can lift the similarity of equal rows over 1.
    let threshold = if threshold == 1.0 { f32::INFINITY } else { threshold };

    let centroids = cell_centroids(x, cells, control)?;
    let search = Search::all(Matrix::trusted(&centroids, x.columns()));
    let mut kept = vec![Cell::new(x.columns()); cells];
    let mut result = Vec::with_capacity(x.rows());
    for start in (0..x.rows()).step_by(BATCH_ROWS) {
        let values = unit_rows(x, start..x.rows().min(start + BATCH_ROWS))?;
        let batch = Matrix::trusted(&values, x.columns());
        let nearby = search.over(batch, control, |s, rows| s.shortlists(rows, searched))?;
        let mut matches = best_kept(batch, &nearby, &kept, threshold, control)?;
        match_within(batch, start, threshold, &mut matches);
        for (row, matched) in matches.into_iter().enumerate() {
            let number = (start + row) as u32;
            if matched.is_none() {
                kept[nearby[row][0] as usize].push(batch.row(row), number);
            }
            result.push(matched.map_or(number, |(other, _)| other));
        }
    }
    Ok(result)
}

/// A kept row's number, and the similarity to it.
type Match = Option<(u32, f32)>;

#[derive(Clone)]
struct Cell {
    targets: Targets,
    rows: Vec<u32>,
}

impl Cell {
    fn new(columns: usize) -> Self {
        Self { targets: Targets::new(columns), rows: Vec::new() }
    }

    fn push(&mut self, values: &[f32], row: u32) {
        self.targets.push(values, 0.0);
        self.rows.push(row);
    }

    fn best(&self, queries: &[&[f32]], threshold: f32) -> impl Iterator<Item = Match> {
        let best = self.targets.best(queries, threshold).into_iter();
        best.map(|best| best.map(|(target, similarity)| (self.rows[target], similarity)))
    }
}

fn unit_rows(x: Matrix, rows: impl IntoIterator<Item = usize>) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    for row in rows {
        let length = x.row(row).iter().map(|&v| f64::from(v).powi(2)).sum::<f64>().sqrt();
        require(length > 0.0, || format!("row {row} is all zeros, so it has no direction"))?;
        values.extend(x.row(row).iter().map(|&value| (f64::from(value) / length) as f32));
    }
    Ok(values)
}

fn cell_centroids(x: Matrix, cells: usize, control: &Control) -> Result<Vec<f32>> {
    let mut random = Random::seed_from_u64(0);
    let values = unit_rows(x, (0..x.rows()).sample(&mut random, cells * TRAINING_ROWS_A_CELL))?;
    Ok(fit(Matrix::trusted(&values, x.columns()), cells, 8, &mut random, control)?.centroids)
}

/// Each row's best match among the rows kept from earlier batches.
fn best_kept(
    batch: Matrix,
    nearby: &[Vec<u32>],
    kept: &[Cell],
    threshold: f32,
    control: &Control,
) -> Result<Vec<Match>> {
    let mut visitors = vec![Vec::new(); kept.len()];
    for (row, cells) in nearby.iter().enumerate() {
        cells.iter().for_each(|&cell| visitors[cell as usize].push(row));
    }
    let visits = kept.par_iter().zip(&visitors).flat_map(|(cell, visitors)| {
        visitors.par_chunks(BLOCK_ROWS).map(move |rows| {
            control.advance(rows.len() * cell.rows.len())?;
            let queries: Vec<_> = rows.iter().map(|&row| batch.row(row)).collect();
            Ok(rows.iter().zip(cell.best(&queries, threshold)).collect::<Vec<_>>())
        })
    });
    let mut matches = vec![None; batch.rows()];
    for (&row, found) in visits.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        matches[row] = better(matches[row], found);
    }
    Ok(matches)
}

/// Matches the rows that are still unmatched against those kept before them in this batch.
fn match_within(batch: Matrix, start: usize, threshold: f32, matches: &mut [Match]) {
    let open: Vec<_> = (0..batch.rows()).filter(|&row| matches[row].is_none()).collect();
    let mut kept = Cell::new(batch.columns());
    for block in open.chunks(BLOCK_ROWS) {
        let queries: Vec<_> = block.iter().map(|&row| batch.row(row)).collect();
        let earlier: Vec<_> = kept.best(&queries, threshold).collect();
        let mut in_block = Cell::new(batch.columns());
        for ((&row, query), earlier) in block.iter().zip(queries).zip(earlier) {
            matches[row] = in_block.best(&[query], threshold).fold(earlier, better);
            if matches[row].is_none() {
                in_block.push(query, (start + row) as u32);
                kept.push(query, (start + row) as u32);
            }
        }
    }
}

fn better(a: Match, b: Match) -> Match {
    match (a, b) {
        (Some((_, first)), Some((_, second))) if second > first => b,
        _ => a.or(b),
    }
}
