//! Draws a sample that is as even over a hierarchy's clusters as their sizes allow.

use rand::SeedableRng;
use rand::seq::SliceRandom;

use crate::error::require;
use crate::matrix::group;
use crate::{Random, Result};

/// Exactly `n` different rows, ascending.
///
/// `labels[0]` gives each row's cluster, and each later entry the parents of the clusters before.
/// Inside a cluster, rows are taken at random or, given `distances`, closest first.
pub fn balanced_sample(
    labels: &[&[u32]],
    distances: Option<&[f32]>,
    n: usize,
    seed: u64,
) -> Result<Vec<u32>> {
    let rows = labels.first().map_or(0, |labels| labels.len());
    require(n <= rows, || format!("cannot sample {n} different rows from {rows}"))?;
    require(distances.is_none_or(|d| d.len() == rows), || "one distance a row is needed".into())?;

    // For each level, its clusters' children and the number of rows beneath each child.
    let mut levels = Vec::new();
    let mut sizes = vec![1; rows];
    for (level, parents) in labels.iter().enumerate() {
        let named = || parents.iter().max().map_or(0, |&last| last as usize + 1).min(parents.len());
        let clusters = labels.get(level + 1).map_or_else(named, |above| above.len());
        require(parents.iter().all(|&parent| (parent as usize) < clusters), || {
            format!("level {level} names a cluster that does not exist")
        })?;
        let children = group(parents.iter().copied(), clusters);
        let beneath = |children: &Vec<u32>| children.iter().map(|&c| sizes[c as usize]).sum();
        let above = children.iter().map(beneath).collect();
        levels.push((children, std::mem::replace(&mut sizes, above)));
    }

    let mut random = Random::seed_from_u64(seed);
    let mut shares = share_out(n, &sizes, &mut random);
    for (level, (children, sizes)) in levels.into_iter().enumerate().rev() {
        let mut below = vec![0; sizes.len()];
        for (mut children, share) in children.into_iter().zip(shares) {
            if let (0, Some(distances)) = (level, distances) {
                children.sort_by(|&a, &b| distances[a as usize].total_cmp(&distances[b as usize]));
                children.truncate(share);
            }
            let room: Vec<_> = children.iter().map(|&child| sizes[child as usize]).collect();
            for (child, share) in children.into_iter().zip(share_out(share, &room, &mut random)) {
                below[child as usize] = share;
            }
        }
        shares = below;
    }
    Ok((0..rows as u32).filter(|&row| shares[row as usize] == 1).collect())
}

/// Gives every group the same, or all it has if that is less. What is left over goes by lot.
pub(crate) fn share_out(total: usize, sizes: &[usize], random: &mut Random) -> Vec<usize> {
    let taken = |cap: usize| sizes.iter().map(|&size| size.min(cap)).sum::<usize>();
    let (mut cap, mut too_high) = (0, total + 1);
    while cap + 1 < too_high {
        let middle = cap.midpoint(too_high);
        *(if taken(middle) <= total { &mut cap } else { &mut too_high }) = middle;
    }
    let mut shares: Vec<_> = sizes.iter().map(|&size| size.min(cap)).collect();
    let mut larger: Vec<_> = (0..sizes.len()).filter(|&group| sizes[group] > cap).collect();
    larger.shuffle(random);
    larger.into_iter().take(total - taken(cap)).for_each(|group| shares[group] += 1);
    shares
}
