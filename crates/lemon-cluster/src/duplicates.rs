//! Near-duplicates by cosine similarity.
//!
//! Rows are visited in order, and a row is dropped only for a row that was kept. A slow drift
//! therefore leaves a trail of rows, and a parked scope costs one comparison a row.
//!
//! One stretch of rows is in memory at a time. It is matched against the rows kept from earlier
//! stretches, which are read again cell by cell, and then within itself, a batch at a time.

use std::ops::Range;

use rayon::prelude::*;

use crate::cells::{Cells, precise_dot, unit_rows};
use crate::control::Meter;
use crate::error::require;
use crate::kernel::{BLOCK_ROWS, Targets};
use crate::matrix::Matrix;
use crate::{Control, Result, Rows};

const STRETCH_VALUES: usize = 48 << 20;
const LONGEST_STRETCH: usize = 1 << 17;
const BATCH_ROWS: usize = 4096;
/// Closer than this to the threshold, 32-bit similarities are not believed.
const ROUNDING: f64 = 1e-5;

/// For each row, the kept row that stands for it: itself, or an earlier one whose cosine
/// similarity to it is above `threshold`.
pub fn representatives(x: &Rows, threshold: f64, control: &Control) -> Result<Vec<u32>> {
    let length = (STRETCH_VALUES / x.columns()).clamp(BATCH_ROWS, LONGEST_STRETCH);
    in_stretches(x, threshold, length, control.meter())
}

fn in_stretches(x: &Rows, threshold: f64, length: usize, meter: Meter) -> Result<Vec<u32>> {
    require((-1.0..=1.0).contains(&threshold), || {
        format!("threshold is a cosine similarity from -1 to 1, not {threshold}")
    })?;
    if threshold == 1.0 {
        return Ok((0..x.count() as u32).collect());
    }
    let cells = Cells::new(x, threshold as f32, meter.part(0.02))?;
    let length = length.min(STRETCH_VALUES / 4 / cells.searched).max(1);
    let mut kept = vec![Vec::new(); cells.count];
    let mut result = Vec::with_capacity(x.count());
    for start in (0..x.count()).step_by(length) {
        let end = x.count().min(start + length);
        let meter = meter.part(0.98).fraction(end - start, x.count());
        let values = unit_rows(x, start..end)?;
        let rows = Matrix::new(&values, x.columns());
        let nearby = cells.around(rows, meter.part(0.3))?;
        let stretch = Stretch { x, start, rows, nearby, threshold };

        let mut matches = vec![None; rows.count()];
        stretch.match_earlier(&kept, &mut matches, meter.part(0.4))?;
        stretch.match_within(cells.count, &mut matches, meter.part(0.3))?;
        for ((row, matched), nearby) in (start as u32..).zip(matches).zip(stretch.nearby) {
            if matched.is_none() {
                kept[nearby[0] as usize].push(row);
            }
            result.push(matched.map_or(row, |(other, _)| other));
        }
    }
    Ok(result)
}

/// A kept row's number, and the similarity to it.
type Match = Option<(u32, f32)>;

/// Kept rows, ready for the kernel.
#[derive(Clone)]
struct Packed {
    targets: Targets,
    rows: Vec<u32>,
}

impl Packed {
    fn new(columns: usize) -> Self {
        Self { targets: Targets::new(columns), rows: Vec::new() }
    }

    fn push(&mut self, values: &[f32], row: usize) {
        self.targets.push(values, 0.0);
        self.rows.push(row as u32);
    }
}

/// Unit rows that are numbered from `start` in `x`, and from zero here.
struct Stretch<'a> {
    x: &'a Rows<'a>,
    start: usize,
    rows: Matrix<'a>,
    nearby: Vec<Vec<u32>>,
    threshold: f64,
}

impl Stretch<'_> {
    fn match_earlier(&self, kept: &[Vec<u32>], matches: &mut [Match], meter: Meter) -> Result<()> {
        let visitors = self.visitors(0..matches.len(), matches, kept.len());
        let pieces = kept.par_iter().zip(&visitors).filter(|(_, visitors)| !visitors.is_empty());
        let found = pieces.flat_map(|(kept, visitors)| {
            kept.par_chunks(BLOCK_ROWS + 8).map(|kept| {
                meter.aside().finish()?;
                let mut packed = Packed::new(self.rows.columns);
                let numbers = || kept.iter().map(|&row| row as usize);
                for (values, row) in
                    unit_rows(self.x, numbers())?.chunks(self.rows.columns).zip(numbers())
                {
                    packed.push(values, row);
                }
                Ok(self.best(&packed, visitors))
            })
        });
        found.collect::<Result<Vec<_>>>()?.into_iter().for_each(|found| record(found, matches));
        meter.finish()
    }

    fn match_within(&self, cells: usize, matches: &mut [Match], meter: Meter) -> Result<()> {
        let mut kept = vec![Packed::new(self.rows.columns); cells];
        for start in (0..matches.len()).step_by(BATCH_ROWS) {
            let batch = start..matches.len().min(start + BATCH_ROWS);
            let visitors = self.visitors(batch.clone(), matches, cells);
            let found = kept.par_iter().zip(&visitors).flat_map(|(kept, visitors)| {
                visitors
                    .par_chunks(BLOCK_ROWS)
                    .map(|rows| meter.aside().finish().map(|()| self.best(kept, rows)))
            });
            found.collect::<Result<Vec<_>>>()?.into_iter().for_each(|found| record(found, matches));

            let open: Vec<_> = batch.clone().filter(|&row| matches[row].is_none()).collect();
            self.match_in_turn(&open, matches);
            for row in open.into_iter().filter(|&row| matches[row].is_none()) {
                kept[self.nearby[row][0] as usize].push(self.rows.row(row), self.start + row);
            }
            meter.fraction(batch.len(), matches.len()).finish()?;
        }
        Ok(())
    }

    /// Matches each of some rows against those of them that were kept before it, in any cell.
    fn match_in_turn(&self, rows: &[usize], matches: &mut [Match]) {
        let mut kept = Packed::new(self.rows.columns);
        for block in rows.chunks(BLOCK_ROWS) {
            let found: Vec<_> = block.par_chunks(30).map(|rows| self.best(&kept, rows)).collect();
            found.into_iter().for_each(|found| record(found, matches));
            let mut in_block = Packed::new(self.rows.columns);
            for &row in block {
                record(self.best(&in_block, &[row]), matches);
                if matches[row].is_none() {
                    in_block.push(self.rows.row(row), self.start + row);
                    kept.push(self.rows.row(row), self.start + row);
                }
            }
        }
    }

    /// For each cell, the unmatched rows that must look into it.
    fn visitors(&self, rows: Range<usize>, matches: &[Match], cells: usize) -> Vec<Vec<usize>> {
        let mut visitors = vec![Vec::new(); cells];
        for row in rows.filter(|&row| matches[row].is_none()) {
            self.nearby[row].iter().for_each(|&cell| visitors[cell as usize].push(row));
        }
        visitors
    }

    /// Ever better matches among `kept` for some rows.
    fn best(&self, kept: &Packed, rows: &[usize]) -> Vec<(usize, u32, f32)> {
        let queries: Vec<_> = rows.iter().map(|&row| self.rows.row(row)).collect();
        let (lowest, mut found) = ((self.threshold - ROUNDING) as f32, Vec::new());
        kept.targets.scan(&queries, &mut vec![lowest; rows.len()], |query, target, similarity| {
            let (row, other) = (rows[query], kept.rows[target]);
            let sure = f64::from(similarity) > self.threshold + ROUNDING;
            if !sure && self.precise_similarity(self.start + row, other as usize) <= self.threshold
            {
                return lowest;
            }
            found.push((row, other, similarity));
            similarity
        });
        found
    }

    fn precise_similarity(&self, one: usize, other: usize) -> f64 {
        let both = self.x.gather([one, other].into_iter());
        let (a, b) = both.split_at(self.rows.columns);
        precise_dot(a, b) / (precise_dot(a, a) * precise_dot(b, b)).sqrt()
    }
}

fn record(found: Vec<(usize, u32, f32)>, matches: &mut [Match]) {
    for (row, other, similarity) in found {
        if matches[row].is_none_or(|(_, best)| similarity > best) {
            matches[row] = Some((other, similarity));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::Random;

    #[test]
    fn the_length_of_a_stretch_does_not_change_what_is_kept() {
        let mut random = Random::seed_from_u64(0);
        let values: Vec<f32> = (0..9000 * 5).map(|_| random.random_range(-1.0..1.0)).collect();
        let kept = |length| -> Vec<_> {
            let x = Matrix::new(&values, 5).into();
            let found = in_stretches(&x, 0.97, length, Control::default().meter()).unwrap();
            found.into_iter().zip(0..).map(|(other, row)| other == row).collect()
        };
        assert!(kept(9000).contains(&false));
        assert_eq!(kept(700), kept(9000));
    }
}
