//! Arithmetic on rows as they lie in memory, for work too small to repay packing them for the
//! kernel. pulp picks the instructions at run time.

use std::array::from_fn;

use pulp::{Arch, Scalar, Simd, WithSimd};

use crate::matrix::Matrix;

/// The sums of a tile, and the rows that feed them, fill AVX2's 16 registers.
const LEFT_ROWS: usize = 4;
const RIGHT_ROWS: usize = 3;

/// Squared Euclidean distance.
pub(crate) fn distance(a: &[f32], b: &[f32]) -> f32 {
    Arch::new().dispatch(Pair::<true>(a, b))
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    Arch::new().dispatch(Pair::<false>(a, b))
}

pub(crate) fn squared_length(row: &[f32]) -> f32 {
    dot(row, row)
}

/// Runs a plain loop, compiled for the widest vectors that there are.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}

/// Appends `row - origin`, and returns its squared length.
pub(crate) fn push_offset(offsets: &mut Vec<f32>, row: &[f32], origin: &[f32]) -> f32 {
    let (start, origin) = (offsets.len(), &origin[..row.len()]);
    offsets.reserve(row.len());
    let room = &mut offsets.spare_capacity_mut()[..row.len()];
    vectorised(
        #[inline(always)]
        || {
            for (place, (value, origin)) in room.iter_mut().zip(row.iter().zip(origin)) {
                place.write(value - origin);
            }
        },
    );
    // SAFETY: that many values were just written. `extend` would not get the wide vectors.
    unsafe { offsets.set_len(start + row.len()) };
    squared_length(&offsets[start..])
}

/// Adds `sign * (row - origin)`.
pub(crate) fn add_offset(sums: &mut [f64], sign: f64, row: &[f32], origin: &[f32]) {
    vectorised(
        #[inline(always)]
        || {
            for (sum, (value, origin)) in sums.iter_mut().zip(row.iter().zip(origin)) {
                *sum += sign * f64::from(value - origin);
            }
        },
    );
}

pub(crate) fn sum_of<'a>(rows: impl Iterator<Item = &'a [f32]>, columns: usize) -> Vec<f32> {
    let mut sums = vec![0.0; columns];
    rows.for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value));
    sums
}

/// For each row of `left`, its dot product with each row of `right`.
pub(crate) fn products(left: Matrix, right: Matrix) -> Vec<f32> {
    assert_eq!(left.columns, right.columns);
    Arch::new().dispatch(Products(left, right))
}

/// The sum of the products of two rows, or of the squares of their differences.
struct Pair<'a, const APART: bool>(&'a [f32], &'a [f32]);

impl<const APART: bool> Pair<'_, APART> {
    #[inline(always)]
    fn add<S: Simd>(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        let (a, b) = if APART { (simd.sub_f32s(a, b), simd.sub_f32s(a, b)) } else { (a, b) };
        simd.mul_add_e_f32s(a, b, sum)
    }
}

impl<const APART: bool> WithSimd for Pair<'_, APART> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let ((a, a_rest), (b, b_rest)) = (S::as_simd_f32s(self.0), S::as_simd_f32s(self.1));
        let ((a_fours, a), (b_fours, b)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
        let mut sums = [simd.splat_f32s(0.0); 4];
        for (a, b) in a_fours.iter().zip(b_fours) {
            for i in 0..4 {
                sums[i] = Self::add(simd, a[i], b[i], sums[i]);
            }
        }
        let mut sum =
            simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
        for (&a, &b) in a.iter().zip(b) {
            sum = Self::add(simd, a, b, sum);
        }
        let rest =
            a_rest.iter().zip(b_rest).fold(0.0, |sum, (&a, &b)| Self::add(Scalar, a, b, sum));
        simd.reduce_sum_f32s(sum) + rest
    }
}

struct Products<'a>(Matrix<'a>, Matrix<'a>);

impl WithSimd for Products<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let Self(left, right) = self;
        let (height, width) = (left.count(), right.count());
        let mut table = vec![0.0; height * width];
        for top in (0..height).step_by(LEFT_ROWS) {
            // A short tile repeats its last row.
            let down: [_; LEFT_ROWS] = from_fn(|i| (top + i).min(height - 1));
            let rows = down.map(|row| left.row(row));
            for first in (0..width).step_by(RIGHT_ROWS) {
                let across: [_; RIGHT_ROWS] = from_fn(|j| (first + j).min(width - 1));
                let sums = tile(simd, rows, across.map(|row| right.row(row)));
                for i in 0..LEFT_ROWS {
                    for j in 0..RIGHT_ROWS {
                        table[down[i] * width + across[j]] = simd.reduce_sum_f32s(sums[i][j]);
                    }
                }
            }
        }
        table
    }
}

#[inline(always)]
fn tile<S: Simd>(
    simd: S,
    left: [&[f32]; LEFT_ROWS],
    right: [&[f32]; RIGHT_ROWS],
) -> [[S::f32s; RIGHT_ROWS]; LEFT_ROWS] {
    let steps = left[0].len() / S::F32_LANES;
    let whole = steps * S::F32_LANES;
    let mut sums = [[simd.splat_f32s(0.0); RIGHT_ROWS]; LEFT_ROWS];
    if whole < left[0].len() {
        for i in 0..LEFT_ROWS {
            for j in 0..RIGHT_ROWS {
                let a = simd.partial_load_f32s(&left[i][whole..]);
                sums[i][j] = simd.mul_f32s(a, simd.partial_load_f32s(&right[j][whole..]));
            }
        }
    }
    let left = left.map(|row| &S::as_simd_f32s(row).0[..steps]);
    let right = right.map(|row| &S::as_simd_f32s(row).0[..steps]);
    for step in 0..steps {
        // SAFETY: every row was just cut to `steps`.
        let at = |row: &[S::f32s]| unsafe { *row.get_unchecked(step) };
        let across = [at(right[0]), at(right[1]), at(right[2])];
        for i in 0..LEFT_ROWS {
            let value = at(left[i]);
            for j in 0..RIGHT_ROWS {
                sums[i][j] = simd.mul_add_e_f32s(value, across[j], sums[i][j]);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small whole numbers multiply exactly, so the results must be equal.
    #[test]
    fn products_and_distances_equal_plain_loops() {
        let values: Vec<f32> = (0..2000).map(|n| (n * n % 19 - 9) as f32).collect();
        for columns in 1..100 {
            let left = Matrix::new(&values[..columns * (1 + columns % 9)], columns);
            let right = Matrix::new(&values[1000..][..columns * (1 + columns % 7)], columns);
            let mut found = products(left, right).into_iter();
            for (a, b) in left.rows().flat_map(|a| right.rows().map(move |b| (a, b))) {
                let pairs = || a.iter().zip(b);
                assert_eq!(found.next(), Some(pairs().map(|(a, b)| a * b).sum()));
                assert_eq!(distance(a, b), pairs().map(|(a, b)| (a - b) * (a - b)).sum::<f32>());
            }
        }
    }
}
