//! k-means: a k-means++ start, local iterations, and a last assignment that is exact.

use rand::SeedableRng;

use crate::control::Meter;
use crate::error::require;
use crate::lloyd::{Neighbourhood, Partition};
use crate::matrix::Matrix;
use crate::projection::Projection;
use crate::search::{self, Nearest, Search};
use crate::seeding::seed;
use crate::swaps::swap;
use crate::{Control, Random, Result, Rows};

/// The first assignment may miss a seed that is nearer by less than this share of the distance.
const FIRST_SHARE: f32 = 0.7;
/// The centroids to which a cluster's rows may move, and the groups in which they are looked for.
const NEIGHBOURS: usize = 39;
const NEIGHBOURING_GROUPS: usize = 16;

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

    /// Assigns the rows of `x` to given centroids.
    pub(crate) fn around(centroids: Vec<f32>, x: &Rows, meter: Meter) -> Result<Self> {
        let nearest = search::assign(x, Matrix::new(&centroids, x.columns()), None, meter)?;
        Ok(Self::new(centroids, &nearest))
    }

    /// The sum of the squared distances.
    pub fn inertia(&self) -> f64 {
        self.distances.iter().copied().map(f64::from).sum()
    }
}

/// Divides the rows of `x` into `k` clusters, in at most `iterations` steps from a k-means++ start.
pub fn kmeans(
    x: &Rows,
    k: usize,
    iterations: usize,
    seed: u64,
    control: &Control,
) -> Result<Clustering> {
    check_k(k, x.count())?;
    fit(x, k, iterations, &mut Random::seed_from_u64(seed), control.meter())
}

/// The nearest of `centroids`, which are as wide as the rows of `x`, for each of those rows.
pub fn assign(x: &Rows, centroids: &[f32], control: &Control) -> Result<Vec<u32>> {
    Rows::new(&[crate::Shard::Single(centroids)], x.columns(), control)?;
    let nearest = search::assign(x, Matrix::new(centroids, x.columns()), None, control.meter())?;
    Ok(nearest.into_iter().map(|nearest| nearest.label).collect())
}

pub(crate) fn check_k(k: usize, rows: usize) -> Result<()> {
    require((1..=rows).contains(&k), || format!("cannot make {k} clusters of {rows} rows"))
}

pub(crate) fn fit(
    x: &Rows,
    k: usize,
    iterations: usize,
    random: &mut Random,
    meter: Meter,
) -> Result<Clustering> {
    let mut centroids = seed(x, k, random, meter.part(0.1))?;
    let seeds = Matrix::new(&centroids, x.columns());
    let projection = Projection::choose(x, seeds, FIRST_SHARE);
    let first =
        Search::new(seeds, &projection, meter)?.assign(x, None, FIRST_SHARE, meter.part(0.25))?;
    let mut labels: Vec<_> = first.into_iter().map(|nearest| nearest.label).collect();
    if iterations > 0 {
        let mut partition = Partition::new(x, centroids, labels, meter)?;
        improve(&mut partition, &projection, iterations, meter.part(0.4))?;
        (centroids, labels) = (partition.centroids, partition.labels);
    }
    let last = Search::new(Matrix::new(&centroids, x.columns()), &projection, meter)?;
    let nearest = last.assign(x, Some(&labels), 1.0, meter.part(0.25))?;
    Ok(Clustering::new(centroids, &nearest))
}

/// The iterations after the first. Centroids settle, so neighbours are listed ever more rarely.
fn improve(
    partition: &mut Partition,
    projection: &Projection,
    iterations: usize,
    meter: Meter,
) -> Result<()> {
    let mut done = 1;
    while done < iterations {
        let search = Search::new(partition.centroids(), projection, meter)?;
        let centroids = partition.centroids().into();
        let lists =
            search.shortlists(&centroids, NEIGHBOURS, NEIGHBOURING_GROUPS, meter.aside())?;
        let mut around = Neighbourhood { order: search.order(), lists };
        drop((search, centroids));

        let mut changed = swap(partition, &mut around, meter)?;
        let (most, mut steps, mut moving) = ((2 * done).min(iterations - done), 0, true);
        while moving && steps < most {
            moving = partition.step(&around, steps == 0, meter)?;
            (changed, steps) = (changed || moving, steps + 1);
        }
        let counted = if changed { steps } else { iterations - done };
        meter.fraction(counted, iterations - 1).finish()?;
        done += counted;
    }
    Ok(())
}
