//! Hierarchical k-means with resampling (Vo et al. 2024).
//!
//! k-means puts most centroids where most rows are. Clustering the centroids again, and refitting
//! on an equal number of rows from every cluster, spreads them evenly over what the data covers.

use rand::SeedableRng;

use crate::control::Meter;
use crate::error::require;
use crate::kmeans::{check_k, fit};
use crate::matrix::{Matrix, group};
use crate::two_step::fit_in_two_steps;
use crate::{Clustering, Control, Random, Result, Rows};

/// Unless told otherwise, a first level of more clusters than this is made in two steps.
const LARGEST_ONE_STEP: usize = 10_000;

/// How to build a hierarchy.
#[derive(Clone, Copy, Debug)]
pub struct HierarchyOptions {
    /// The most iterations of each k-means.
    pub iterations: usize,
    /// How often each level is resampled. A first level in two steps is not: its even split does
    /// the same job.
    pub resamplings: usize,
    /// Whether the first level is made by splitting coarse clusters. By default, if it is large.
    pub two_step: Option<bool>,
    /// Decides every random choice.
    pub seed: u64,
}

/// One clustering for each of `levels`, finest first. Each clusters the centroids of the one before.
pub fn hierarchical_kmeans(
    x: &Rows,
    levels: &[usize],
    options: HierarchyOptions,
    control: &Control,
) -> Result<Vec<Clustering>> {
    require(!levels.is_empty() && levels.is_sorted_by(|fine, coarse| fine > coarse), || {
        format!("levels must shrink, finest first, but they are {levels:?}")
    })?;
    levels.iter().try_for_each(|&k| check_k(k, x.count()))?;
    let two_step = options.two_step.unwrap_or(levels[0] > LARGEST_ONE_STEP);
    // A level's time goes roughly with its rows, and with the root of its clusters.
    let rows = [x.count()].into_iter().chain(levels.iter().copied());
    let mut work: Vec<_> =
        rows.zip(levels).map(|(rows, &k)| rows as f64 * (k as f64).sqrt()).collect();
    work[0] /= if two_step { 1.0 + options.resamplings as f64 } else { 1.0 };
    let meter = |level: usize| control.meter().part(work[level] / work.iter().sum::<f64>());

    let mut random = Random::seed_from_u64(options.seed);
    let mut hierarchy = vec![if two_step {
        fit_in_two_steps(x, levels[0], options.iterations, &mut random, meter(0))?
    } else {
        fit_resampled(x, levels[0], options, &mut random, meter(0))?
    }];
    for (below, &k) in levels[1..].iter().enumerate() {
        let inputs = Matrix::new(&hierarchy[below].centroids, x.columns()).into();
        let level = fit_resampled(&inputs, k, options, &mut random, meter(below + 1))?;
        hierarchy.push(level);
    }
    Ok(hierarchy)
}

fn fit_resampled(
    x: &Rows,
    k: usize,
    options: HierarchyOptions,
    random: &mut Random,
    meter: Meter,
) -> Result<Clustering> {
    let round = meter.fraction(1, 1 + options.resamplings);
    let mut level = fit(x, k, options.iterations, random, round)?;
    let from_each = (x.count() as f64 / k as f64 / 2.0).round() as usize;
    for done in 0..options.resamplings {
        let sample = x.pick(closest_members(&level, k, from_each));
        if sample.count() <= k {
            meter.fraction(options.resamplings - done, 1 + options.resamplings).finish()?;
            break;
        }
        drop(level);
        let centroids = fit(&sample, k, options.iterations, random, round.part(0.7))?.centroids;
        level = Clustering::around(centroids, x, round.part(0.3))?;
    }
    Ok(level)
}

fn closest_members(level: &Clustering, k: usize, from_each: usize) -> Vec<usize> {
    let distance = |row: &u32| level.distances[*row as usize];
    let closest = |mut members: Vec<u32>| {
        members.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        members.into_iter().take(from_each).map(|row| row as usize)
    };
    group(level.labels.iter().copied(), k).into_iter().flat_map(closest).collect()
}
