//! k-means++, with hardly a pass over the rows.
//!
//! Plain k-means++ updates every row's distance for every new centre. Here rows are proposed by
//! their distances as they once stood, and each is accepted with the chance that corrects for the
//! centres since. The distribution is the same, and the work grows with k squared, not with the
//! rows. The distances are updated only when rejections have cost as much as doing so.

use rand::RngExt;
use rayon::prelude::*;

use crate::control::Meter;
use crate::kernel::{BLOCK_ROWS, Targets};
use crate::matrix::Matrix;
use crate::projection::{Projection, floor, push_sketch, reach};
use crate::search::assign;
use crate::vectors::{distance, squared_length};
use crate::{Random, Result, Rows};

/// Proposals are checked against this many centres, and those that fail go no further.
const STAGE: usize = 128;
/// From this many centres, and again at each fourfold, a projection is chosen for them.
const FIRST_PROJECTION: usize = 4096;

/// `k` starting centroids.
pub(crate) fn seed(x: &Rows, k: usize, random: &mut Random, meter: Meter) -> Result<Vec<f32>> {
    let mut centres = Vec::with_capacity(k * x.columns());
    centres.extend_from_slice(x.row(random.random_range(0..x.count()), &mut Vec::new()));
    while centres.len() < k * x.columns() {
        let weights = Weights::new(x, Matrix::new(&centres, x.columns()), meter.aside())?;
        if weights.total() == 0.0 {
            // Every row is a centre already, so the rest can only repeat one.
            centres.extend(x.spread(1).repeat(k - centres.len() / x.columns()));
        } else {
            draw(x, &weights, k, &mut centres, random, meter)?;
        }
    }
    Ok(centres)
}

/// The running sum of the rows' squared distances to the nearest of some centres.
struct Weights(Vec<f64>);

impl Weights {
    fn new(x: &Rows, centres: Matrix, meter: Meter) -> Result<Self> {
        let mut sums: Vec<f64> = if centres.count() == 1 {
            let measure = |spare: &mut _, row| distance(x.row(row, spare), centres.values).into();
            (0..x.count()).into_par_iter().map_init(Vec::new, measure).collect()
        } else {
            let nearest = assign(x, centres, None, meter)?;
            nearest.into_iter().map(|nearest| nearest.distance.into()).collect()
        };
        (1..sums.len()).for_each(|row| sums[row] += sums[row - 1]);
        Ok(Self(sums))
    }

    fn total(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    /// A row, and a bar that is even between zero and its weight. If no later centre is as close
    /// as that, the row has been drawn by its present distance.
    fn propose(&self, random: &mut Random) -> (usize, f32) {
        let point = random.random::<f64>() * self.total();
        let row = self.0.partition_point(|&sum| sum <= point).min(self.0.len() - 1);
        (row, (self.0[row] - point) as f32)
    }
}

/// Adds to `centres` until there are `k`, or until new weights are due.
fn draw(
    x: &Rows,
    weights: &Weights,
    k: usize,
    centres: &mut Vec<f32>,
    random: &mut Random,
    meter: Meter,
) -> Result<()> {
    let (columns, weighed) = (x.columns(), centres.len());
    let mut recent = Recent::new(Projection::centring(Matrix::new(centres, columns)));
    let (mut rejected, mut projected_at) = (0, FIRST_PROJECTION);
    while centres.len() < k * columns && rejected < x.count() {
        let since = Matrix::new(&centres[weighed..], columns);
        if since.count() >= projected_at && centres.len() / columns + projected_at / 2 < k {
            recent = Recent::new(Projection::choose(x, since, 0.5));
            projected_at *= 4;
        }
        recent.catch_up(since);

        // The rarer it is to pass, the more proposals it takes to keep the threads busy.
        let blocks = (2 + rejected / (16 * BLOCK_ROWS)).min(16);
        let proposals: Vec<_> = (0..blocks * BLOCK_ROWS).map(|_| weights.propose(random)).collect();
        let passed: Vec<_> = proposals
            .par_chunks(BLOCK_ROWS)
            .flat_map_iter(|block| recent.sift(x, block, since))
            .collect();

        let (checked, mut spare) = (centres.len(), Vec::new());
        for (row, bar) in passed {
            let row = x.row(row, &mut spare);
            let clear = |centre| distance(row, centre) > bar;
            if centres.len() < k * columns && centres[checked..].chunks(columns).all(clear) {
                centres.extend_from_slice(row);
            }
        }
        let accepted = (centres.len() - checked) / columns;
        rejected += proposals.len() - accepted;
        meter.fraction(accepted, k).finish()?;
    }
    Ok(())
}

/// Sketches of the centres that were drawn since the weights were taken.
struct Recent {
    projection: Projection,
    stages: Vec<Targets>,
    count: usize,
}

impl Recent {
    fn new(projection: Projection) -> Self {
        Self { projection, stages: Vec::new(), count: 0 }
    }

    fn catch_up(&mut self, centres: Matrix) {
        let new = Matrix::new(&centres.values[self.count * centres.columns..], centres.columns);
        for sketch in self.projection.sketch(new).chunks(self.projection.columns()) {
            self.stages.resize_with(self.count / STAGE + 1, || Targets::new(sketch.len()));
            push_sketch(&mut self.stages[self.count / STAGE], sketch);
            self.count += 1;
        }
    }

    /// The proposals that have none of `centres` within their bar.
    fn sift(&self, x: &Rows, proposals: &[(usize, f32)], centres: Matrix) -> Vec<(usize, f32)> {
        let rows = x.gather(proposals.iter().map(|&(row, _)| row));
        let rows = Matrix::new(&rows, x.columns());
        let sketches = self.projection.sketch(rows);
        let sketches = Matrix::new(&sketches, self.projection.columns());
        let floor_of = |(sketch, &(_, bar))| {
            let length = squared_length(sketch);
            floor(length, reach(length, bar))
        };
        let mut floors: Vec<_> = sketches.rows().zip(proposals).map(floor_of).collect();
        let mut alive: Vec<_> = (0..proposals.len()).collect();
        for (stage, targets) in self.stages.iter().enumerate() {
            let queries: Vec<_> = alive.iter().map(|&i| sketches.row(i)).collect();
            let mut their_floors: Vec<_> = alive.iter().map(|&i| floors[i]).collect();
            targets.scan(&queries, &mut their_floors, |query, target, _| {
                let i = alive[query];
                if distance(rows.row(i), centres.row(stage * STAGE + target)) <= proposals[i].1 {
                    floors[i] = f32::INFINITY;
                }
                floors[i]
            });
            alive.retain(|&i| floors[i] < f32::INFINITY);
        }
        alive.into_iter().map(|i| proposals[i]).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::Control;

    #[test]
    fn each_centre_is_drawn_by_its_distance_to_all_before_it() {
        // With centres at 0 and 10, k-means++ weighs the rows at 3 and 12 as 9 to 4.
        let x = Matrix::new(&[0.0, 10.0, 3.0, 12.0], 1).into();
        let (mut random, control) = (Random::seed_from_u64(0), Control::default());
        let thirds: Vec<_> = (0..30_000)
            .map(|_| seed(&x, 3, &mut random, control.meter()).unwrap())
            .filter(|centres| centres[..2] == [0.0, 10.0])
            .map(|centres| centres[2])
            .collect();
        let share =
            thirds.iter().filter(|&&centre| centre == 3.0).count() as f64 / thirds.len() as f64;
        assert!((share - 9.0 / 13.0).abs() < 0.03, "{share}");
    }
}
