//! The nearest centroid of a row, without a look at most of them.
//!
//! Centroids are sketched, and the sketches grouped in balls. A row skips the balls beyond its best
//! distance so far, then the sketches beyond it. Only what is left gets a true distance.

use rand::SeedableRng;
use rayon::prelude::*;

use crate::control::Meter;
use crate::kernel::{BLOCK_ROWS, Targets};
use crate::kmeans::fit;
use crate::leaders::Leaders;
use crate::matrix::{Matrix, group};
use crate::projection::{Projection, floor, push_sketch, reach};
use crate::vectors::{distance, squared_length};
use crate::{Random, Result, Rows};

const CENTROIDS_A_BALL: usize = 64;
/// Up to this many centroids share one ball.
const ONE_BALL: usize = 256;
const GROUPING_ITERATIONS: usize = 4;
const LONGEST_BLOCK: usize = 16 * BLOCK_ROWS;

/// A row's centroid, and the squared distance to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Nearest {
    pub label: u32,
    pub distance: f32,
}

impl Nearest {
    /// A row of which nothing is known yet.
    pub const UNKNOWN: Self = Self { label: 0, distance: f32::INFINITY };

    /// A row that is thought to belong to `label`.
    pub fn guess(label: u32) -> Self {
        Self { label, distance: 0.0 }
    }
}

struct Ball {
    labels: Vec<u32>,
    sketches: Targets,
}

/// Centroids, ready for searching.
pub(crate) struct Search<'a> {
    centroids: Matrix<'a>,
    projection: &'a Projection,
    balls: Vec<Ball>,
    centres: Targets,
    /// Centres with their radius as one more column. Against a sketch with its own radius there,
    /// the score tells whether the two balls touch.
    outlines: Targets,
}

impl<'a> Search<'a> {
    pub fn new(centroids: Matrix<'a>, projection: &'a Projection, meter: Meter) -> Result<Self> {
        let (k, columns) = (centroids.count(), projection.columns());
        let blocks = centroids.values.par_chunks(BLOCK_ROWS * centroids.columns);
        let sketches: Vec<_> = blocks
            .flat_map_iter(|block| projection.sketch(Matrix::new(block, centroids.columns)))
            .collect();
        let sketches = Matrix::new(&sketches, columns);
        let (centres, members) = if k > ONE_BALL {
            let (count, mut random) = (k / CENTROIDS_A_BALL, Random::seed_from_u64(0));
            let found =
                fit(&sketches.into(), count, GROUPING_ITERATIONS, &mut random, meter.aside())?;
            (found.centroids, group(found.labels, count))
        } else {
            (sketches.mean(), vec![(0..k as u32).collect()])
        };

        let mut search = Self {
            centroids,
            projection,
            balls: Vec::new(),
            centres: Targets::new(columns),
            outlines: Targets::new(columns + 1),
        };
        for (centre, labels) in centres.chunks(columns).zip(members).filter(|(_, m)| !m.is_empty())
        {
            search.add_ball(centre, &labels, sketches);
        }
        Ok(search)
    }

    fn add_ball(&mut self, centre: &[f32], labels: &[u32], sketches: Matrix) {
        let from_centre = |&label: &u32| (distance(sketches.row(label as usize), centre), label);
        let mut members: Vec<_> = labels.iter().map(from_centre).collect();
        members.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Equal centroids would all be measured, and only the first can win.
        members.dedup_by_key(|(_, label)| self.centroids.row(*label as usize));

        let radius = 1.001 * members[members.len() - 1].0.sqrt();
        let labels: Vec<_> = members.into_iter().map(|(_, label)| label).collect();
        let mut targets = Targets::new(sketches.columns);
        labels.iter().for_each(|&label| push_sketch(&mut targets, sketches.row(label as usize)));
        self.balls.push(Ball { labels, sketches: targets });
        push_sketch(&mut self.centres, centre);
        self.outlines
            .push(&[centre, &[radius]].concat(), 0.5 * (radius * radius - squared_length(centre)));
    }

    /// The different centroids, with those that lie together next to each other.
    pub fn order(&self) -> Vec<u32> {
        self.balls.iter().flat_map(|ball| &ball.labels).copied().collect()
    }

    /// Gives each row its nearest centroid, the first among equals. A label that is there already
    /// serves as a guess.
    ///
    /// With a `share` below 1 it is quicker, and a centroid is passed over unless its squared
    /// distance is under that share of the one found.
    pub fn assign(
        &self,
        x: &Rows,
        nearest: &mut [Nearest],
        share: f32,
        meter: Meter,
    ) -> Result<()> {
        // With many balls, it takes a long block to give each of them a few tiles of rows.
        let size = (self.balls.len().div_ceil(32) * BLOCK_ROWS).min(LONGEST_BLOCK);
        x.blocks(size).zip(nearest.par_chunks_mut(size)).try_for_each(|(block, nearest)| {
            self.assign_block(Matrix::new(&x.gather(block), x.columns()), nearest, share);
            meter.fraction(nearest.len(), x.count()).finish()
        })
    }

    fn assign_block(&self, rows: Matrix, nearest: &mut [Nearest], share: f32) {
        let sketches = self.projection.sketch(rows);
        let sketches: Vec<_> = sketches.chunks(self.projection.columns()).collect();
        let lengths: Vec<_> = sketches.iter().map(|sketch| squared_length(sketch)).collect();
        let reach_of = |row: usize, best: Nearest| reach(lengths[row], share * best.distance);
        let measure = |row: usize, label: u32| Nearest {
            label,
            distance: distance(rows.row(row), self.centroids.row(label as usize)),
        };

        // Among several balls, a good guess first rules out most. In one it would only repeat the scan.
        let guess = self.balls.len() > 1 && nearest.contains(&Nearest::UNKNOWN);
        let guesses = if guess { self.shortlist_block(&sketches, 1, 1) } else { Vec::new() };
        let mut around = Vec::new();
        for (row, best) in nearest.iter_mut().enumerate() {
            *best = measure(row, guesses.get(row).map_or(best.label, |guess| guess[0]));
            around.extend(sketches[row].iter().copied().chain([reach_of(row, *best).sqrt()]));
        }

        let floor_of = |row: usize, best: Nearest| floor(lengths[row], reach_of(row, best));
        let floors: Vec<_> = (0..rows.count()).map(|row| floor_of(row, nearest[row])).collect();
        let mut visitors = vec![Vec::new(); self.balls.len()];
        let around: Vec<_> = around.chunks(self.projection.columns() + 1).collect();
        self.outlines.scan(&around, &mut floors.clone(), |row, ball, _| {
            visitors[ball].push(row as u32);
            floors[row]
        });
        self.visit(&sketches, &visitors, floors, |row, label, _| {
            let best = &mut nearest[row];
            if label != best.label {
                let other = measure(row, label);
                if (other.distance, label) < (best.distance, best.label) {
                    *best = other;
                }
            }
            floor_of(row, *best)
        });
    }

    /// Scans each ball for its visitors. `offer` is as for the kernel, with rows and labels.
    fn visit(
        &self,
        sketches: &[&[f32]],
        visitors: &[Vec<u32>],
        mut floors: Vec<f32>,
        mut offer: impl FnMut(usize, u32, f32) -> f32,
    ) {
        let (mut queries, mut their_floors) = (Vec::new(), Vec::new());
        for (ball, visitors) in self.balls.iter().zip(visitors) {
            queries.extend(visitors.iter().map(|&row| sketches[row as usize]));
            their_floors.extend(visitors.iter().map(|&row| floors[row as usize]));
            ball.sketches.scan(&queries, &mut their_floors, |visitor, member, score| {
                let row = visitors[visitor] as usize;
                floors[row] = offer(row, ball.labels[member], score);
                floors[row]
            });
            queries.clear();
            their_floors.clear();
        }
    }

    /// For each row, the `count` centroids with the nearest sketches in the nearest `balls`.
    pub fn shortlists(
        &self,
        x: &Rows,
        count: usize,
        balls: usize,
        meter: Meter,
    ) -> Result<Vec<Vec<u32>>> {
        let blocks = x.blocks(2 * BLOCK_ROWS).map(|block| {
            meter.fraction(block.len(), x.count()).finish()?;
            let sketches = self.projection.sketch(Matrix::new(&x.gather(block), x.columns()));
            let sketches: Vec<_> = sketches.chunks(self.projection.columns()).collect();
            Ok(self.shortlist_block(&sketches, count, balls))
        });
        Ok(blocks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn shortlist_block(&self, sketches: &[&[f32]], count: usize, balls: usize) -> Vec<Vec<u32>> {
        let open = vec![f32::MIN; sketches.len()];
        let mut nearby = Leaders::new(sketches.len(), balls.min(self.balls.len()));
        self.centres.scan(sketches, &mut open.clone(), |row, ball, score| {
            nearby.offer(row, ball as u32, score)
        });
        let mut visitors = vec![Vec::new(); self.balls.len()];
        for (row, balls) in (0..).zip(nearby.finish()) {
            balls.into_iter().for_each(|ball| visitors[ball as usize].push(row));
        }
        let mut best = Leaders::new(sketches.len(), count);
        self.visit(sketches, &visitors, open, |row, label, score| best.offer(row, label, score));
        best.finish()
    }
}

/// The true nearest centroid of every row. `guesses` may be [`Nearest::UNKNOWN`].
pub(crate) fn assign(
    x: &Rows,
    centroids: Matrix,
    guesses: &mut [Nearest],
    meter: Meter,
) -> Result<()> {
    let projection = Projection::choose(x, centroids, 1.0);
    Search::new(centroids, &projection, meter)?.assign(x, guesses, 1.0, meter)
}
