//! The caller's rows, which are read a block at a time and never copied as a whole.

use std::ops::Range;
use std::sync::Arc;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use crate::control::Meter;
use crate::error::require;
use crate::matrix::Matrix;
use crate::vectors::vectorised;
use crate::{Control, Result};

/// Squares of larger values, summed, would overflow 32-bit floats.
const LARGEST_VALUE: f32 = 1e15;
const AHEAD: usize = 3;
const CHECKED_AT_ONCE: usize = 1024;

/// Some rows, one after the other.
#[derive(Clone, Copy, Debug)]
pub enum Shard<'a> {
    /// 16-bit floats.
    Half(&'a [f16]),
    /// 32-bit floats.
    Single(&'a [f32]),
}

/// A borrowed table of finite numbers, in one shard or many.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    /// Each with the number of its first row.
    shards: Arc<[(usize, Shard<'a>)]>,
    picked: Option<Vec<u32>>,
    count: usize,
    columns: usize,
}

impl<'a> Rows<'a> {
    /// Checks that there is something to cluster, and that every value is a usable number.
    pub fn new(shards: &[Shard<'a>], columns: usize, control: &Control) -> Result<Self> {
        let (mut numbered, mut count) = (Vec::new(), 0);
        for &shard in shards {
            let values = match shard {
                Shard::Half(values) => values.len(),
                Shard::Single(values) => values.len(),
            };
            require(values.is_multiple_of(columns), || {
                format!("{values} values do not fill {columns} columns")
            })?;
            numbered.push((count, shard));
            count += values / columns.max(1);
        }
        require(count > 0, || format!("the input is empty: it has no rows of {columns} values"))?;
        require(count < u32::MAX as usize, || format!("{count} rows; the limit is 4 billion"))?;
        let rows = Self { shards: numbered.into(), picked: None, count, columns };
        rows.check_values(control.meter().aside())?;
        Ok(rows)
    }

    fn check_values(&self, meter: Meter) -> Result<()> {
        let check = |block: Range<usize>| {
            let mut spare = Vec::new();
            for number in block {
                let row = self.row(number, &mut spare);
                let usable = vectorised(
                    #[inline(always)]
                    || row.iter().fold(true, |ok, value| ok & (value.abs() <= LARGEST_VALUE)),
                );
                require(usable, || {
                    format!("row {number} holds NaN, infinity or a value beyond {LARGEST_VALUE:e}")
                })?;
            }
            meter.finish()
        };
        self.blocks(CHECKED_AT_ONCE).map(check).find_first(Result::is_err).unwrap_or(Ok(()))
    }

    /// How many rows there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many numbers a row has.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Some of the rows, under new numbers.
    pub(crate) fn pick(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let picked: Vec<_> = rows.into_iter().map(|row| self.original(row) as u32).collect();
        let shards = Arc::clone(&self.shards);
        Self { shards, count: picked.len(), picked: Some(picked), columns: self.columns }
    }

    fn original(&self, row: usize) -> usize {
        self.picked.as_ref().map_or(row, |picked| picked[row] as usize)
    }

    fn locate(&self, row: usize) -> Shard<'a> {
        let row = self.original(row);
        let (first, shard) = self.shards[self.shards.partition_point(|s| s.0 <= row) - 1];
        let place = (row - first) * self.columns..(row - first + 1) * self.columns;
        match shard {
            Shard::Half(values) => Shard::Half(&values[place]),
            Shard::Single(values) => Shard::Single(&values[place]),
        }
    }

    /// One row, in place if it has 32-bit floats and otherwise in `spare`.
    pub(crate) fn row<'b>(&'b self, row: usize, spare: &'b mut Vec<f32>) -> &'b [f32] {
        match self.locate(row) {
            Shard::Single(values) => values,
            Shard::Half(values) => {
                spare.resize(self.columns, 0.0);
                values.convert_to_f32_slice(spare);
                spare
            }
        }
    }

    /// Visits some rows. Scattered ones would be slow to arrive, so they are asked for ahead.
    pub(crate) fn each(
        &self,
        rows: impl Iterator<Item = usize> + Clone,
        mut visit: impl FnMut(&[f32]),
    ) {
        let (mut ahead, mut spare) = (rows.clone().map(|row| self.locate(row)), Vec::new());
        ahead.by_ref().take(AHEAD).for_each(prefetch);
        for row in rows {
            ahead.next().into_iter().for_each(prefetch);
            visit(self.row(row, &mut spare));
        }
    }

    /// A copy of some rows.
    pub(crate) fn gather(&self, rows: impl ExactSizeIterator<Item = usize> + Clone) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() * self.columns);
        self.each(rows, |row| values.extend_from_slice(row));
        values
    }

    /// A copy of at most `most` evenly spread rows.
    pub(crate) fn spread(&self, most: usize) -> Vec<f32> {
        let count = most.min(self.count);
        self.gather((0..count).map(|row| row * self.count / count))
    }

    pub(crate) fn blocks(&self, size: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
        let count = self.count;
        (0..count).into_par_iter().step_by(size).map(move |start| start..count.min(start + size))
    }
}

impl<'a> From<Matrix<'a>> for Rows<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        let shards = Arc::new([(0, Shard::Single(matrix.values))]);
        Self { shards, picked: None, count: matrix.count(), columns: matrix.columns }
    }
}

#[cfg(target_arch = "x86_64")]
fn prefetch(row: Shard) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    let (start, bytes) = match row {
        Shard::Half(values) => (values.as_ptr().cast::<i8>(), size_of_val(values)),
        Shard::Single(values) => (values.as_ptr().cast(), size_of_val(values)),
    };
    for line in (0..bytes).step_by(64) {
        // SAFETY: every x86-64 has this instruction, which cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(line)) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: Shard) {}
