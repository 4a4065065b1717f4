//! k-means++ at the speed of a matrix product.
//!
//! Plain k-means++ passes over all rows for every new centre. Here centres are proposed from the
//! distances as they stood at the start of a round, and each is accepted with the chance that
//! corrects for the round's earlier centres. The distribution is the same, and the rows are
//! passed over once a round.

use rand::RngExt;

use crate::matrix::distance;
use crate::search::{Nearest, Search};
use crate::{Control, Matrix, Random, Result};

/// Checking a proposal costs one distance for each centre of the round.
const LARGEST_ROUND: usize = 512;
const PROPOSALS_A_CENTRE: usize = 8;

/// `k` starting centroids, and every row's nearest among them.
pub(crate) fn seed(
    x: Matrix,
    k: usize,
    random: &mut Random,
    control: &Control,
) -> Result<(Vec<f32>, Vec<Nearest>)> {
    let mut centroids = Vec::with_capacity(k * x.columns());
    let mut nearest = vec![Nearest { label: 0, distance: f32::INFINITY }; x.rows()];
    let mut round = vec![random.random_range(0..x.rows())];
    loop {
        let first = centroids.len() / x.columns();
        centroids.extend(x.gather(round));
        let all = Matrix::trusted(&centroids, x.columns());
        let search = Search::among(all, (first as u32..all.rows() as u32).collect());
        for (old, new) in nearest.iter_mut().zip(search.over(x, control, Search::nearest)?) {
            if new.distance < old.distance {
                *old = new;
            }
        }
        if all.rows() == k {
            return Ok((centroids, nearest));
        }
        round = draw_round(x, &nearest, (k - all.rows()).min(LARGEST_ROUND), random);
    }
}

/// From one to `most` rows, as k-means++ would draw them.
fn draw_round(x: Matrix, nearest: &[Nearest], most: usize, random: &mut Random) -> Vec<usize> {
    let mut total = 0.0;
    let running = nearest.iter().map(|nearest| {
        total += f64::from(nearest.distance);
        total
    });
    let running: Vec<f64> = running.collect();
    if total == 0.0 {
        // Every row is a centre already, so the rest can only repeat them.
        return vec![0; most];
    }
    let mut round: Vec<usize> = Vec::new();
    for _ in 0..most * PROPOSALS_A_CENTRE {
        let point = random.random::<f64>() * total;
        let row = running.partition_point(|&sum| sum <= point).min(x.rows() - 1);
        let bar = random.random::<f32>() * nearest[row].distance;
        if round.iter().all(|&centre| distance(x.row(row), x.row(centre)) > bar) {
            round.push(row);
        }
        if round.len() == most {
            break;
        }
    }
    round
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_second_centre_of_a_round_follows_the_updated_distances() {
        // With centres at 0 and 10, k-means++ weighs the rows at 3 and 12 as 9 to 4.
        let values = [0.0, 10.0, 3.0, 12.0];
        let x = Matrix::trusted(&values, 1);
        let nearest = values.map(|value| Nearest { label: 0, distance: value * value });
        let mut random = Random::seed_from_u64(0);
        let seconds: Vec<_> = (0..30_000)
            .map(|_| draw_round(x, &nearest, 2, &mut random))
            .filter(|round| round.len() == 2 && round[0] == 1)
            .map(|round| round[1])
            .collect();
        let share = seconds.iter().filter(|&&row| row == 2).count() as f64 / seconds.len() as f64;
        assert!((share - 9.0 / 13.0).abs() < 0.02, "{share}");
    }
}
