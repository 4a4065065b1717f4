//! Hierarchical k-means with resampling (Vo et al. 2024).
//!
//! k-means puts most centroids where most rows are. Clustering the centroids again, and refitting
//! on an equal number of rows from every cluster, spreads them evenly over what the data covers.

use rand::SeedableRng;

use crate::error::require;
use crate::kmeans::{check_k, comparisons, fit};
use crate::matrix::group;
use crate::search::assign;
use crate::{Clustering, Control, Matrix, Random, Result};

/// How to build a hierarchy.
#[derive(Clone, Copy, Debug)]
pub struct HierarchyOptions {
    /// The most iterations of each k-means.
    pub iterations: usize,
    /// How often each level above the first is resampled.
    pub resamplings: usize,
    /// Decides every random choice.
    pub seed: u64,
}

/// One clustering for each of `levels`, finest first. Each clusters the centroids of the one before.
pub fn hierarchical_kmeans(
    x: Matrix,
    levels: &[usize],
    options: HierarchyOptions,
    control: &Control,
) -> Result<Vec<Clustering>> {
    require(!levels.is_empty() && levels.is_sorted_by(|fine, coarse| fine > coarse), || {
        format!("levels must shrink, finest first, but they are {levels:?}")
    })?;
    levels.iter().try_for_each(|&k| check_k(k, x.rows()))?;
    let work = |rows, k| comparisons(rows, k, options.iterations);
    let upper = levels.windows(2).map(|pair| {
        let again = work(pair[0] / 2, pair[1]) + pair[0] * pair[1];
        work(pair[0], pair[1]) + options.resamplings * again
    });
    control.expect(work(x.rows(), levels[0]) + upper.sum::<usize>());

    let mut random = Random::seed_from_u64(options.seed);
    let mut hierarchy = vec![fit(x, levels[0], options.iterations, &mut random, control)?];
    for (below, &k) in levels[1..].iter().enumerate() {
        let inputs = Matrix::trusted(&hierarchy[below].centroids, x.columns());
        let level = fit_resampled(inputs, k, options, &mut random, control)?;
        hierarchy.push(level);
    }
    Ok(hierarchy)
}

fn fit_resampled(
    x: Matrix,
    k: usize,
    options: HierarchyOptions,
    random: &mut Random,
    control: &Control,
) -> Result<Clustering> {
    let mut level = fit(x, k, options.iterations, random, control)?;
    let from_each = (x.rows() as f64 / k as f64 / 2.0).round() as usize;
    for _ in 0..options.resamplings {
        let rows = closest_members(&level, k, from_each);
        if rows.len() <= k {
            break;
        }
        let values = x.gather(rows);
        let sample = Matrix::trusted(&values, x.columns());
        let centroids = fit(sample, k, options.iterations, random, control)?.centroids;
        let nearest = assign(x, Matrix::trusted(&centroids, x.columns()), control)?;
        level = Clustering::new(centroids, &nearest);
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
