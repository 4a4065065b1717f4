//! Frees centroids from where they do little, for clusters that need two.
//!
//! Iterations only move a centroid nearby, so a start that gave one mode two centroids and two
//! modes one would stay that way. Here a cluster is merged into a neighbour whenever splitting
//! another gains more than that costs. An empty cluster costs nothing.

use rayon::prelude::*;

use crate::Result;
use crate::control::Meter;
use crate::lloyd::{Neighbourhood, Partition};
use crate::matrix::{Matrix, group};
use crate::vectors::{distance, dot, push_offset, sum_of};

/// A split is planned on at most this many of a cluster's rows.
const PLANNING_ROWS: usize = 256;
const PLANNING_ROUNDS: usize = 2;
const MERGE_CANDIDATES: usize = 12;

/// The rows whose offset from their centroid reaches beyond `cut` along `direction`.
struct Split {
    gain: f32,
    direction: Vec<f32>,
    cut: f32,
}

/// Makes every swap that pays and shares no cluster with a better one. Says whether there was one.
pub(crate) fn swap(
    partition: &mut Partition,
    around: &mut Neighbourhood,
    meter: Meter,
) -> Result<bool> {
    let (x, centroids) = (partition.x, partition.centroids());
    let members = group(partition.labels.iter().copied(), centroids.count());
    let plan = |label: usize| {
        let (rows, mut offsets, mut lengths) = (&members[label], Vec::new(), Vec::new());
        let sample = rows.iter().step_by(rows.len().div_ceil(PLANNING_ROWS).max(1));
        x.each(sample.map(|&row| row as usize), |row| {
            lengths.push(push_offset(&mut offsets, row, centroids.row(label)));
        });
        let split = plan_split(Matrix::new(&offsets, x.columns()), &lengths)?;
        Some(Split { gain: split.gain * rows.len() as f32 / lengths.len() as f32, ..split })
    };
    let gain = |label| {
        meter.aside().finish().map(|()| (plan(label).map_or(0.0, |split| split.gain), label))
    };
    let mut splits: Vec<_> = (0..members.len()).into_par_iter().map(gain).collect::<Result<_>>()?;
    splits.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut merges: Vec<_> = (0..members.len())
        .into_par_iter()
        .filter_map(|label| cheapest_merge(label, &around.lists[label], centroids, &members))
        .collect();
    merges.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (mut busy, mut splits) = (vec![false; members.len()], splits.into_iter());
    let mut swaps = Vec::new();
    for (cost, freed, into) in merges {
        if busy[freed] || busy[into] {
            continue;
        }
        (busy[freed], busy[into]) = (true, true);
        match splits.find(|&(_, label)| !busy[label]) {
            Some((gain, halved)) if gain > cost => {
                busy[halved] = true;
                swaps.push((freed, into, halved));
            }
            _ => break,
        }
    }

    let moves_of = |&(freed, into, halved): &(usize, usize, usize)| {
        let Split { direction, cut, .. } = plan(halved).expect("it had a gain");
        let (mut offset, mut spare) = (Vec::new(), Vec::new());
        let beyond = members[halved].iter().filter(move |&&row| {
            offset.clear();
            push_offset(&mut offset, x.row(row as usize, &mut spare), centroids.row(halved));
            dot(&offset, &direction) > cut
        });
        let merged = members[freed].iter().map(move |&row| (row, into as u32));
        merged.chain(beyond.map(move |&row| (row, freed as u32)))
    };
    let moves: Vec<_> = swaps.par_iter().flat_map_iter(moves_of).collect();
    for &(freed, _, halved) in &swaps {
        around.lists[halved].push(freed as u32);
        around.lists[freed] = around.lists[halved].clone();
    }
    partition.relabel(moves, meter)
}

/// Ward's cost of merging a cluster into its best neighbour, the cluster, and that neighbour.
fn cheapest_merge(
    label: usize,
    neighbours: &[u32],
    centroids: Matrix,
    members: &[Vec<u32>],
) -> Option<(f32, usize, usize)> {
    let size = members[label].len() as f32;
    if size == 0.0 {
        return Some((0.0, label, label));
    }
    let others = neighbours.iter().map(|&other| other as usize);
    let others = others.filter(|&other| other != label && !members[other].is_empty());
    let merge = |other: usize| {
        let theirs = members[other].len() as f32;
        let apart = distance(centroids.row(label), centroids.row(other));
        (size * theirs / (size + theirs) * apart, label, other)
    };
    others.take(MERGE_CANDIDATES).map(merge).min_by(|a, b| a.0.total_cmp(&b.0))
}

/// 2-means, starting towards the furthest row. `offsets` are from the centroid.
fn plan_split(offsets: Matrix, lengths: &[f32]) -> Option<Split> {
    let count = lengths.len();
    let furthest = (0..count).max_by(|&a, &b| lengths[a].total_cmp(&lengths[b]))?;
    let (mut direction, mut split) = (offsets.row(furthest).to_vec(), None);
    for _ in 0..PLANNING_ROUNDS {
        let length = dot(&direction, &direction).sqrt().max(f32::MIN_POSITIVE);
        direction.iter_mut().for_each(|value| *value /= length);
        let mut along: Vec<_> = offsets.rows().map(|row| dot(row, &direction)).zip(0..).collect();
        along.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));

        // The best place to cut the rows as they lie along that line.
        let weight = |side: usize| count as f32 / (side * (count - side)) as f32;
        let sums = along.iter().scan(0.0, |sum, (value, _)| {
            *sum += value;
            Some(*sum)
        });
        let cuts = (1..count).zip(sums).filter(|&(side, _)| along[side - 1].0 > along[side].0);
        let gains = cuts.map(|(side, sum)| (weight(side) * sum * sum, side));
        let (_, side) = gains.max_by(|a, b| a.0.total_cmp(&b.0))?;

        let pull = sum_of(along[..side].iter().map(|&(_, row)| offsets.row(row)), offsets.columns);
        let (gain, cut) =
            (weight(side) * dot(&pull, &pull), along[side].0.midpoint(along[side - 1].0));
        split = Some(Split { gain, direction: std::mem::replace(&mut direction, pull), cut });
    }
    split
}
