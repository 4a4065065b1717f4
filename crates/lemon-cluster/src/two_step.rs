//! A very large k-means in two steps: a hundredth of the clusters, then each split by itself.
//!
//! The rows are read in order, but for one visit to each coarse cluster, whose rows then stay in
//! memory. That suits rows on a disk, which iterations over all of them would read at random.

use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::control::Meter;
use crate::kmeans::fit;
use crate::matrix::{Matrix, group};
use crate::sampling::share_out;
use crate::search::assign;
use crate::{Clustering, Random, Result, Rows};

const SPLIT: usize = 100;
const TRAINING_ROWS_A_CLUSTER: usize = 256;

/// The last assignment is over all centroids, so a row may leave its coarse cluster.
pub(crate) fn fit_in_two_steps(
    x: &Rows,
    k: usize,
    iterations: usize,
    random: &mut Random,
    meter: Meter,
) -> Result<Clustering> {
    let coarse = k.div_ceil(SPLIT);
    let mut training = (0..x.count()).sample(random, coarse * TRAINING_ROWS_A_CLUSTER);
    training.sort_unstable();
    let centres = fit(&x.pick(training), coarse, iterations, random, meter.part(0.03))?.centroids;
    let members = group(Clustering::around(centres, x, meter.part(0.05))?.labels, coarse);
    let shares = share_out(k, &members.iter().map(Vec::len).collect::<Vec<_>>(), random);

    let mut centroids = vec![0.0; k * x.columns()];
    let (mut rest, mut first, mut splits) = (&mut centroids[..], 0, Vec::new());
    for (rows, share) in members.into_iter().zip(shares).filter(|&(_, share)| share > 0) {
        let place = rest.split_off_mut(..share * x.columns()).expect("the shares add up to k");
        splits.push((rows, first, place, random.random()));
        first += share as u32;
    }
    let split = |(rows, first, place, seed): (Vec<u32>, u32, &mut [f32], u64)| {
        let part = x.pick(rows.iter().map(|&row| row as usize));
        let meter = meter.part(0.22).fraction(part.count(), x.count());
        let mut random = Random::seed_from_u64(seed);
        let found = fit(&part, place.len() / x.columns(), iterations, &mut random, meter)?;
        place.copy_from_slice(&found.centroids);
        Ok((rows, first, found.labels))
    };
    let mut guesses = vec![0; x.count()];
    for (rows, first, labels) in splits.into_par_iter().map(split).collect::<Result<Vec<_>>>()? {
        for (row, label) in rows.into_iter().zip(labels) {
            guesses[row as usize] = first + label;
        }
    }
    let nearest = assign(x, Matrix::new(&centroids, x.columns()), Some(&guesses), meter.part(0.7))?;
    Ok(Clustering::new(centroids, &nearest))
}
