//! Lloyd's k-means, in which a row is compared only with the centroids around its own.
//! The last assignment compares it with all, so labels and inertia are exact.

use rand::SeedableRng;
use rayon::prelude::*;

use crate::error::require;
use crate::kernel::BLOCK_ROWS;
use crate::matrix::group;
use crate::search::{Nearest, Search, assign};
use crate::seeding::seed;
use crate::{Control, Matrix, Random, Result};

/// The centroids to which a cluster's rows may move in one iteration.
const NEIGHBOURS: usize = 64;
/// Centroids move little, so a list of neighbours serves for this many iterations.
const LIST_LIFETIME: usize = 3;

/// Rows divided among centroids.
#[derive(Clone, Debug, PartialEq)]
pub struct Clustering {
    /// One row a cluster.
    pub centroids: Vec<f32>,
    /// Each row's nearest centroid.
    pub labels: Vec<u32>,
    /// Each row's squared distance to it.
    pub distances: Vec<f32>,
}

impl Clustering {
    pub(crate) fn new(centroids: Vec<f32>, nearest: &[Nearest]) -> Self {
        let (labels, distances) = nearest.iter().map(|n| (n.label, n.distance)).unzip();
        Self { centroids, labels, distances }
    }

    /// The sum of the squared distances.
    pub fn inertia(&self) -> f64 {
        self.distances.iter().copied().map(f64::from).sum()
    }
}

/// Divides the rows of `x` into `k` clusters, in at most `iterations` steps from a k-means++ start.
pub fn kmeans(
    x: Matrix,
    k: usize,
    iterations: usize,
    seed: u64,
    control: &Control,
) -> Result<Clustering> {
    check_k(k, x.rows())?;
    control.expect(comparisons(x.rows(), k, iterations));
    fit(x, k, iterations, &mut Random::seed_from_u64(seed), control)
}

pub(crate) fn check_k(k: usize, rows: usize) -> Result<()> {
    require((1..=rows).contains(&k), || format!("cannot make {k} clusters of {rows} rows"))
}

fn uses_neighbours(rows: usize, k: usize) -> bool {
    k > 3 * NEIGHBOURS && rows > 2 * k
}

/// The work of [`fit`], unless it converges early.
pub(crate) fn comparisons(rows: usize, k: usize, iterations: usize) -> usize {
    let step =
        if uses_neighbours(rows, k) { rows * NEIGHBOURS + k * k / LIST_LIFETIME } else { rows * k };
    (2 * rows * k).saturating_add(step.saturating_mul(iterations.saturating_sub(1)))
}

pub(crate) fn fit(
    x: Matrix,
    k: usize,
    iterations: usize,
    random: &mut Random,
    control: &Control,
) -> Result<Clustering> {
    let (mut centroids, mut nearest) = seed(x, k, random, control)?;
    let local = uses_neighbours(x.rows(), k);
    let mut neighbours = Vec::new();
    for iteration in 0..iterations {
        let members = group(nearest.iter().map(|nearest| nearest.label), k);
        let revived = move_centroids(x, &members, &nearest, &mut centroids);
        if iteration + 1 == iterations {
            break;
        }
        let current = Matrix::trusted(&centroids, x.columns());
        let next = if local {
            if iteration % LIST_LIFETIME == 0 || revived {
                let list = |search: &Search, rows: &[&[f32]]| search.shortlists(rows, NEIGHBOURS);
                neighbours = Search::all(current).over(current, control, list)?;
            }
            assign_nearby(x, current, &members, &neighbours, control)?
        } else {
            assign(x, current, control)?
        };
        let settled = next.iter().zip(&nearest).all(|(next, last)| next.label == last.label);
        nearest = next;
        if settled {
            break;
        }
    }
    let nearest = assign(x, Matrix::trusted(&centroids, x.columns()), control)?;
    Ok(Clustering::new(centroids, &nearest))
}

/// Moves each centroid to its members' mean. One without members goes to a row that is badly
/// served; the result says whether that happened.
fn move_centroids(
    x: Matrix,
    members: &[Vec<u32>],
    nearest: &[Nearest],
    centroids: &mut [f32],
) -> bool {
    centroids.par_chunks_mut(x.columns()).zip(members).for_each(|(centroid, members)| {
        if !members.is_empty() {
            x.mean_into(members.iter().map(|&row| row as usize), centroid);
        }
    });
    let empty: Vec<_> = (0..members.len()).filter(|&label| members[label].is_empty()).collect();
    if empty.is_empty() {
        return false;
    }
    let mut worst: Vec<_> = (0..x.rows()).filter(|&row| nearest[row].distance > 0.0).collect();
    worst.par_sort_by(|&a, &b| nearest[b].distance.total_cmp(&nearest[a].distance));
    for (&label, &row) in empty.iter().zip(&worst) {
        centroids[label * x.columns()..][..x.columns()].copy_from_slice(x.row(row));
    }
    !worst.is_empty()
}

fn assign_nearby(
    x: Matrix,
    centroids: Matrix,
    members: &[Vec<u32>],
    neighbours: &[Vec<u32>],
    control: &Control,
) -> Result<Vec<Nearest>> {
    let clusters = members.par_iter().zip(neighbours).map(|(members, neighbours)| {
        let search = Search::among(centroids, neighbours.clone());
        let blocks = members.par_chunks(BLOCK_ROWS).map(|block| {
            control.advance(block.len() * neighbours.len())?;
            Ok(search.nearest(&block.iter().map(|&row| x.row(row as usize)).collect::<Vec<_>>()))
        });
        blocks.collect::<Result<Vec<_>>>()
    });
    let found = clusters.collect::<Result<Vec<_>>>()?;
    let mut nearest = vec![Nearest { label: 0, distance: 0.0 }; x.rows()];
    for (&row, &found) in members.iter().flatten().zip(found.iter().flatten().flatten()) {
        nearest[row as usize] = found;
    }
    Ok(nearest)
}
