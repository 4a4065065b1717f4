//! The matrix kernel. It hands each tile of scores to its caller while the tile is in registers,
//! so no score matrix is ever stored. pulp picks AVX-512, AVX2, NEON or plain code at run time.

use pulp::{Arch, Simd, WithSimd};

/// Query rows in a tile. With two vectors of targets, that is 12 of AVX2's 16 registers.
const TILE_ROWS: usize = 6;
/// Two AVX-512 vectors.
const WIDEST_PANEL: usize = 32;
/// Query rows that stay in the second-level cache while the targets stream past.
pub(crate) const BLOCK_ROWS: usize = 20 * TILE_ROWS;

/// Rows to be scored against, transposed in panels as wide as two SIMD vectors.
///
/// A query's score for a target is the target's bias plus their dot product.
#[derive(Clone)]
pub(crate) struct Targets {
    arch: Arch,
    width: usize,
    columns: usize,
    len: usize,
    /// Each panel is one line of biases, then one line for each column.
    panels: Vec<f32>,
}

impl Targets {
    pub fn new(columns: usize) -> Self {
        Self::for_arch(Arch::new(), columns)
    }

    fn for_arch(arch: Arch, columns: usize) -> Self {
        Self { arch, width: 2 * arch.dispatch(Lanes), columns, len: 0, panels: Vec::new() }
    }

    pub fn push(&mut self, row: &[f32], bias: f32) {
        let (lane, panel_size) = (self.len % self.width, self.panel_size());
        if lane == 0 {
            // Unused lanes can never win.
            self.panels.resize(self.panels.len() + self.width, f32::NEG_INFINITY);
            self.panels.resize(self.panels.len() + self.width * self.columns, 0.0);
        }
        let panel = &mut self.panels[self.len / self.width * panel_size..];
        panel[lane] = bias;
        for (line, &value) in panel[self.width..].chunks_exact_mut(self.width).zip(row) {
            line[lane] = value;
        }
        self.len += 1;
    }

    /// Gives back the room that was kept for more rows.
    pub fn shrink(&mut self) {
        self.panels.shrink_to_fit();
    }

    /// The lowest dot product of `query` with any row, without the biases.
    pub fn least_product(&self, query: &[f32]) -> f32 {
        self.arch.dispatch(LeastProduct(self, query))
    }

    fn panel_size(&self) -> usize {
        self.width * (self.columns + 1)
    }

    /// Calls `offer(query, target, score)` for every score above that query's entry in `floors`,
    /// in target order. What `offer` returns is the query's floor from then on.
    pub fn scan(
        &self,
        queries: &[&[f32]],
        floors: &mut [f32],
        offer: impl FnMut(usize, usize, f32) -> f32,
    ) {
        assert!(queries.iter().all(|query| query.len() == self.columns));
        self.arch.dispatch(Scan { targets: self, queries, floors, offer });
    }
}

struct Lanes;

impl WithSimd for Lanes {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

struct LeastProduct<'a>(&'a Targets, &'a [f32]);

impl WithSimd for LeastProduct<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let mut least = simd.splat_f32s(f32::INFINITY);
        for panel in self.0.panels.chunks_exact(self.0.panel_size()) {
            let lines = S::as_simd_f32s(panel).0.as_chunks::<2>().0;
            // An unused lane starts at infinity, and any other at zero.
            let (lowest, zero) = (simd.splat_f32s(f32::MIN), simd.splat_f32s(0.0));
            let mut sums = [zero; 2];
            for half in 0..2 {
                sums[half] = simd.max_f32s(simd.sub_f32s(lowest, lines[0][half]), zero);
            }
            for (line, &value) in lines[1..].iter().zip(self.1) {
                sums[0] = simd.mul_add_e_f32s(simd.splat_f32s(value), line[0], sums[0]);
                sums[1] = simd.mul_add_e_f32s(simd.splat_f32s(value), line[1], sums[1]);
            }
            least = simd.min_f32s(least, simd.min_f32s(sums[0], sums[1]));
        }
        simd.reduce_min_f32s(least)
    }
}

struct Scan<'a, Offer> {
    targets: &'a Targets,
    queries: &'a [&'a [f32]],
    floors: &'a mut [f32],
    offer: Offer,
}

impl<Offer: FnMut(usize, usize, f32) -> f32> WithSimd for Scan<'_, Offer> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let width = 2 * S::F32_LANES;
        for (block, queries) in self.queries.chunks(BLOCK_ROWS).enumerate() {
            let panels = self.targets.panels.chunks_exact(self.targets.panel_size());
            for (panel, values) in panels.enumerate() {
                let lines = S::as_simd_f32s(values).0.as_chunks::<2>().0;
                for (tile, rows) in queries.chunks(TILE_ROWS).enumerate() {
                    let scores = multiply(simd, rows, lines);
                    let first = block * BLOCK_ROWS + tile * TILE_ROWS;
                    let floors = &mut self.floors[first..][..rows.len()];
                    // Most tiles hold nothing, and one test tells.
                    let mut excess = [simd.splat_f32s(0.0); TILE_ROWS];
                    let mut most = excess[0];
                    for row in 0..TILE_ROWS {
                        let floor = simd.splat_f32s(floors[row.min(rows.len() - 1)]);
                        excess[row] =
                            simd.sub_f32s(simd.max_f32s(scores[row][0], scores[row][1]), floor);
                        most = simd.max_f32s(most, excess[row]);
                    }
                    if simd.reduce_max_f32s(most) <= 0.0 {
                        continue;
                    }
                    for (row, floor) in floors.iter_mut().enumerate() {
                        if simd.reduce_max_f32s(excess[row]) <= 0.0 {
                            continue;
                        }
                        let mut lanes = [0.0; WIDEST_PANEL];
                        S::as_mut_simd_f32s(&mut lanes).0[..2].copy_from_slice(&scores[row]);
                        let mut above = 0u32;
                        for (lane, &score) in lanes[..width].iter().enumerate() {
                            above |= u32::from(score > *floor) << lane;
                        }
                        while above != 0 {
                            let lane = above.trailing_zeros() as usize;
                            above &= above - 1;
                            if lanes[lane] > *floor {
                                *floor =
                                    (self.offer)(first + row, panel * width + lane, lanes[lane]);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// One tile of scores. A short tile repeats its last row.
#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    rows: &[&[f32]],
    lines: &[[S::f32s; 2]],
) -> [[S::f32s; 2]; TILE_ROWS] {
    let (biases, lines) = (lines[0], &lines[1..]);
    let rows: [&[f32]; TILE_ROWS] =
        std::array::from_fn(|row| &rows[row.min(rows.len() - 1)][..lines.len()]);
    let mut sums = [biases; TILE_ROWS];
    for (column, line) in lines.iter().enumerate() {
        for (sum, row) in sums.iter_mut().zip(rows) {
            // SAFETY: every row was just cut to the length of `lines`.
            let value = simd.splat_f32s(unsafe { *row.get_unchecked(column) });
            sum[0] = simd.mul_add_e_f32s(value, line[0], sum[0]);
            sum[1] = simd.mul_add_e_f32s(value, line[1], sum[1]);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]

        /// Small whole numbers multiply exactly, so the scores must be equal.
        #[test]
        fn every_score_equals_a_plain_loop(
            columns in 1usize..40,
            queries in 1usize..140,
            targets in 1usize..70,
            values in prop::collection::vec(-9i8..9, 210 * 40),
        ) {
            let values: Vec<f32> = values.into_iter().map(f32::from).collect();
            let rows: Vec<_> = values.chunks(columns).take(queries + targets).collect();
            let (queries, target_rows) = rows.split_at(queries);
            let expected: Vec<Vec<f32>> = queries.iter().map(|query| {
                let dot = |row: &[f32]| query.iter().zip(row).map(|(a, b)| a * b).sum::<f32>();
                target_rows.iter().map(|row| row[0] + dot(row)).collect()
            }).collect();

            for arch in [Arch::Scalar, Arch::new()] {
                let mut packed = Targets::for_arch(arch, columns);
                target_rows.iter().for_each(|row| packed.push(row, row[0]));
                let mut scores = vec![vec![f32::NAN; targets]; queries.len()];
                packed.scan(queries, &mut vec![f32::MIN; queries.len()], |query, target, score| {
                    scores[query][target] = score;
                    f32::MIN
                });
                prop_assert_eq!(&scores, &expected);
                let products = expected[0].iter().zip(target_rows).map(|(score, row)| score - row[0]);
                prop_assert_eq!(Some(packed.least_product(queries[0])), products.reduce(f32::min));
            }
        }
    }
}
