//! The nearest centroid of a row, without a look at most of them.
//!
//! Centroids are sketched, and the sketches gathered in groups. Rows are taken by the group that
//! they lie in. Seen from there, every other group begins at a wall. A row skips the groups whose
//! walls are beyond its best distance so far, and then the sketches that are. Only what is left
//! gets a true distance.

use rand::SeedableRng;
use rayon::prelude::*;

use crate::control::Meter;
use crate::kernel::{BLOCK_ROWS, Targets};
use crate::kmeans::fit;
use crate::leaders::Leaders;
use crate::matrix::{Matrix, group};
use crate::projection::{Projection, floor, push_sketch, reach};
use crate::vectors::{distance, push_offset, squared_length};
use crate::{Random, Result, Rows};

const CENTROIDS_A_GROUP: usize = 64;
/// Up to this many centroids share one group.
const ONE_GROUP: usize = 256;
const GROUPING_ITERATIONS: usize = 4;

/// A row's centroid, and the squared distance to it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Nearest {
    pub label: u32,
    pub distance: f32,
}

struct Group {
    centre: Vec<f32>,
    labels: Vec<u32>,
    sketches: Targets,
}

/// Centroids, ready for searching.
pub(crate) struct Search<'a> {
    centroids: Matrix<'a>,
    projection: &'a Projection,
    groups: Vec<Group>,
    group_of: Vec<u32>,
    centres: Targets,
}

impl<'a> Search<'a> {
    pub fn new(centroids: Matrix<'a>, projection: &'a Projection, meter: Meter) -> Result<Self> {
        let (k, columns) = (centroids.count(), projection.columns());
        let mut sketches = vec![0.0; k * columns];
        let blocks = centroids.values.par_chunks(BLOCK_ROWS * centroids.columns);
        blocks.zip(sketches.par_chunks_mut(BLOCK_ROWS * columns)).for_each(|(block, place)| {
            place.copy_from_slice(&projection.sketch(Matrix::new(block, centroids.columns)));
        });
        let sketches = Matrix::new(&sketches, columns);
        let (centres, members) = if k > ONE_GROUP {
            let (count, mut random) = (k / CENTROIDS_A_GROUP, Random::seed_from_u64(0));
            let found =
                fit(&sketches.into(), count, GROUPING_ITERATIONS, &mut random, meter.aside())?;
            (found.centroids, group(found.labels, count))
        } else {
            (sketches.mean(), vec![(0..k as u32).collect()])
        };

        let (groups, group_of) = (Vec::new(), vec![0; k]);
        let mut search =
            Self { centroids, projection, groups, group_of, centres: Targets::new(columns) };
        for (centre, labels) in centres.chunks(columns).zip(members).filter(|(_, m)| !m.is_empty())
        {
            search.add_group(centre, labels, sketches);
        }
        Ok(search)
    }

    fn add_group(&mut self, centre: &[f32], mut labels: Vec<u32>, sketches: Matrix) {
        labels.iter().for_each(|&label| self.group_of[label as usize] = self.groups.len() as u32);
        // Equal centroids would all be measured, though only the first can win.
        labels
            .sort_by_cached_key(|&label| distance(sketches.row(label as usize), centre).to_bits());
        labels.dedup_by_key(|label| self.centroids.row(*label as usize));
        let mut targets = Targets::new(sketches.columns);
        labels.iter().for_each(|&label| push_sketch(&mut targets, sketches.row(label as usize)));
        targets.shrink();
        self.groups.push(Group { centre: centre.to_vec(), labels, sketches: targets });
        push_sketch(&mut self.centres, centre);
    }

    /// The different centroids, with those that lie together next to each other.
    pub fn order(&self) -> Vec<u32> {
        self.groups.iter().flat_map(|group| &group.labels).copied().collect()
    }

    /// Each row's nearest centroid, the first among equals. Good `guesses` save time.
    ///
    /// With a `share` below 1 it is quicker, and may pass over a centroid whose squared distance
    /// is above that share of the one found.
    pub fn assign(
        &self,
        x: &Rows,
        guesses: Option<&[u32]>,
        share: f32,
        meter: Meter,
    ) -> Result<Vec<Nearest>> {
        let homes = match guesses {
            _ if self.groups.len() == 1 => vec![0; x.count()],
            Some(labels) => labels.iter().map(|&label| self.group_of[label as usize]).collect(),
            None => self.over_sketches(x, meter.aside(), |sketches| {
                self.nearest_groups(sketches, 1).into_iter().flatten().collect()
            })?,
        };
        let residents = group(homes, self.groups.len());
        // With many groups, it takes a long block to give each of them a few tiles of rows.
        let size = self.groups.len().div_ceil(64).min(8) * BLOCK_ROWS;
        let homes = residents.par_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        let found = homes.map(|(home, rows)| {
            let walls = self.walls(home);
            let assign_block = |block: &[u32]| {
                meter.fraction(block.len(), x.count()).finish()?;
                let rows = x.gather(block.iter().map(|&row| row as usize));
                let guess =
                    |&row: &u32| guesses.map_or(self.groups[home].labels[0], |g| g[row as usize]);
                let rows = Matrix::new(&rows, x.columns());
                Ok(self.assign_block(rows, block.iter().map(guess), home, &walls, share))
            };
            rows.par_chunks(size).map(assign_block).collect::<Result<Vec<_>>>()
        });
        let found = found.collect::<Result<Vec<_>>>()?;
        let mut nearest = vec![Nearest::default(); x.count()];
        for (&row, found) in residents.iter().flatten().zip(found.into_iter().flatten().flatten()) {
            nearest[row as usize] = found;
        }
        Ok(nearest)
    }

    /// For each group, the plane that faces `home` and has all of the group behind it. A sketch's
    /// score is minus its distance in front of that plane.
    fn walls(&self, home: usize) -> Targets {
        let (mut walls, mut direction) = (Targets::new(self.projection.columns()), Vec::new());
        for group in &self.groups {
            let length = push_offset(&mut direction, &group.centre, &self.groups[home].centre);
            let scale = if length.is_normal() { length.sqrt().recip() } else { 0.0 };
            direction.iter_mut().for_each(|value| *value *= scale);
            walls.push(&direction, -group.sketches.least_product(&direction));
            direction.clear();
        }
        walls
    }

    fn assign_block(
        &self,
        rows: Matrix,
        guesses: impl Iterator<Item = u32>,
        home: usize,
        walls: &Targets,
        share: f32,
    ) -> Vec<Nearest> {
        let sketches = self.projection.sketch(rows);
        let sketches: Vec<_> = sketches.chunks(self.projection.columns()).collect();
        let lengths: Vec<_> = sketches.iter().map(|sketch| squared_length(sketch)).collect();
        let reach_of = |row: usize, best: Nearest| reach(lengths[row], share * best.distance);
        let floor_of = |row: usize, best: Nearest| floor(lengths[row], reach_of(row, best));
        let measure = |row: usize, label: u32| Nearest {
            label,
            distance: distance(rows.row(row), self.centroids.row(label as usize)),
        };
        let offer = |nearest: &mut [Nearest], row: usize, label: u32| {
            let best = &mut nearest[row];
            let other = if label == best.label { *best } else { measure(row, label) };
            if (other.distance, label) < (best.distance, best.label) {
                *best = other;
            }
            floor_of(row, *best)
        };

        let mut nearest: Vec<_> =
            guesses.enumerate().map(|(row, label)| measure(row, label)).collect();
        let mut floors: Vec<_> = (0..rows.count()).map(|row| floor_of(row, nearest[row])).collect();
        let Group { labels, sketches: own, .. } = &self.groups[home];
        own.scan(&sketches, &mut floors, |row, member, _| offer(&mut nearest, row, labels[member]));

        let radii: Vec<_> =
            (0..rows.count()).map(|row| -reach_of(row, nearest[row]).sqrt()).collect();
        let mut visitors = vec![Vec::new(); self.groups.len()];
        walls.scan(&sketches, &mut radii.clone(), |row, group, _| {
            visitors[group].push(row as u32);
            radii[row]
        });
        visitors[home].clear();
        self.visit(&sketches, &visitors, floors, |row, label, _| offer(&mut nearest, row, label));
        nearest
    }

    /// Scans each group for its visitors. `offer` is as for the kernel, with rows and labels.
    fn visit(
        &self,
        sketches: &[&[f32]],
        visitors: &[Vec<u32>],
        mut floors: Vec<f32>,
        mut offer: impl FnMut(usize, u32, f32) -> f32,
    ) {
        let (mut queries, mut their_floors) = (Vec::new(), Vec::new());
        for (group, visitors) in self.groups.iter().zip(visitors).filter(|(_, v)| !v.is_empty()) {
            queries.extend(visitors.iter().map(|&row| sketches[row as usize]));
            their_floors.extend(visitors.iter().map(|&row| floors[row as usize]));
            group.sketches.scan(&queries, &mut their_floors, |visitor, member, score| {
                let row = visitors[visitor] as usize;
                floors[row] = offer(row, group.labels[member], score);
                floors[row]
            });
            queries.clear();
            their_floors.clear();
        }
    }

    /// For each row, the `count` centroids with the nearest sketches in the nearest `groups`.
    pub fn shortlists(
        &self,
        x: &Rows,
        count: usize,
        groups: usize,
        meter: Meter,
    ) -> Result<Vec<Vec<u32>>> {
        self.over_sketches(x, meter, |sketches| {
            let mut visitors = vec![Vec::new(); self.groups.len()];
            for (row, groups) in (0..).zip(self.nearest_groups(sketches, groups)) {
                groups.into_iter().for_each(|group| visitors[group as usize].push(row));
            }
            let (mut best, open) =
                (Leaders::new(sketches.len(), count), vec![f32::MIN; sketches.len()]);
            self.visit(sketches, &visitors, open, |row, label, score| {
                best.offer(row, label, score)
            });
            best.finish()
        })
    }

    fn nearest_groups(&self, sketches: &[&[f32]], count: usize) -> Vec<Vec<u32>> {
        let mut nearby = Leaders::new(sketches.len(), count.min(self.groups.len()));
        self.centres.scan(sketches, &mut vec![f32::MIN; sketches.len()], |row, group, score| {
            nearby.offer(row, group as u32, score)
        });
        nearby.finish()
    }

    /// Runs `work` on the sketches of all rows, a block at a time, and joins its results.
    fn over_sketches<T: Send>(
        &self,
        x: &Rows,
        meter: Meter,
        work: impl Fn(&[&[f32]]) -> Vec<T> + Sync,
    ) -> Result<Vec<T>> {
        let blocks = x.blocks(2 * BLOCK_ROWS).map(|block| {
            meter.fraction(block.len(), x.count()).finish()?;
            let sketches = self.projection.sketch(Matrix::new(&x.gather(block), x.columns()));
            Ok(work(&sketches.chunks(self.projection.columns()).collect::<Vec<_>>()))
        });
        Ok(blocks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// The true nearest centroid of every row.
pub(crate) fn assign(
    x: &Rows,
    centroids: Matrix,
    guesses: Option<&[u32]>,
    meter: Meter,
) -> Result<Vec<Nearest>> {
    let projection = Projection::choose(x, centroids, 1.0);
    Search::new(centroids, &projection, meter)?.assign(x, guesses, 1.0, meter)
}
