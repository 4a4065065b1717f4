//! The fast paths against slow, obvious ones, on seeded random input.

use lemon_cluster::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{RngExt, SeedableRng};

/// Rows scattered around a few centres, `offset` away from the origin.
fn blobs(rows: usize, columns: usize, offset: f32, seed: u64) -> Vec<f32> {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let centres: Vec<f32> = (0..8 * columns).map(|_| random.random_range(-1.0..1.0)).collect();
    let mut values = Vec::new();
    for _ in 0..rows {
        let centre = &centres[random.random_range(0..8) * columns..][..columns];
        values.extend(centre.iter().map(|value| offset + value + random.random_range(-0.3..0.3)));
    }
    values
}

fn squared(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn labels_and_inertia_are_true_on_any_thread_count(
        rows in 1usize..1500,
        columns in 1usize..40,
        share in 0.0..0.5f64,
        offset in prop::sample::select(vec![0.0, 1000.0]),
        seed: u64,
    ) {
        let values = blobs(rows, columns, offset, seed);
        let x = Matrix::new(&values, columns).unwrap();
        let k = 1 + (share * (rows - 1) as f64) as usize;
        let run = || kmeans(x, k, 10, seed, &Control::default()).unwrap();
        let result = on_threads(1, run);
        prop_assert_eq!(&result, &on_threads(3, run));

        let mut inertia = 0.0;
        for (row, &label) in values.chunks(columns).zip(&result.labels) {
            let all: Vec<_> = result.centroids.chunks(columns).map(|c| squared(row, c)).collect();
            let least = all.iter().copied().fold(f64::MAX, f64::min);
            prop_assert!(all[label as usize] <= least + 1e-5);
            inertia += all[label as usize];
        }
        prop_assert!((result.inertia() - inertia).abs() <= 1e-5 * inertia);
    }

    #[test]
    fn rows_are_dropped_exactly_when_an_earlier_kept_row_is_close(
        rows in 1usize..5000,
        threshold in 0.9..0.995f32,
        seed: u64,
    ) {
        let values = blobs(rows, 6, 0.0, seed);
        let x = Matrix::new(&values, 6).unwrap();
        let stands_for = representatives(x, threshold, &Control::default()).unwrap();
        let mut kept: Vec<usize> = Vec::new();
        for (row, &other) in stands_for.iter().enumerate() {
            let margin = |other| cosine(x.row(row), x.row(other)) - f64::from(threshold);
            if other as usize == row {
                prop_assert!(kept.iter().all(|&other| margin(other) < 1e-5));
                kept.push(row);
            } else {
                prop_assert!(kept.contains(&(other as usize)) && margin(other as usize) > -1e-5);
            }
        }
    }

    #[test]
    fn samples_have_the_size_asked_and_are_even_at_the_top(
        rows in 40usize..600,
        share in 0.0..=1.0f64,
        closest: bool,
        seed: u64,
    ) {
        let values = blobs(rows, 4, 0.0, seed);
        let options = HierarchyOptions { iterations: 5, resamplings: 2, seed };
        let x = Matrix::new(&values, 4).unwrap();
        let levels = hierarchical_kmeans(x, &[30, 5], options, &Control::default()).unwrap();
        let labels = [&levels[0].labels[..], &levels[1].labels[..]];
        let n = (share * rows as f64) as usize;
        let distances = closest.then_some(&levels[0].distances[..]);
        let sample = balanced_sample(&labels, distances, n, seed).unwrap();
        prop_assert_eq!(sample.len(), n);
        prop_assert!(sample.is_sorted_by(|a, b| a < b));

        let top = |row: u32| labels[1][labels[0][row as usize] as usize] as usize;
        let (mut sizes, mut taken) = ([0; 5], [0; 5]);
        (0..rows as u32).for_each(|row| sizes[top(row)] += 1);
        sample.iter().for_each(|&row| taken[top(row)] += 1);
        let most = *taken.iter().max().unwrap();
        prop_assert!((0..5).all(|c| taken[c] == sizes[c] || taken[c] + 1 >= most));
    }
}

#[test]
fn closest_sampling_takes_the_rows_nearest_their_centroid() {
    let sample = balanced_sample(&[&[0, 0, 0, 1, 1]], Some(&[3.0, 1.0, 2.0, 5.0, 4.0]), 2, 0);
    assert_eq!(sample.unwrap(), [1, 4]);
}

#[test]
fn more_clusters_than_different_rows_leaves_no_nan() {
    let values: Vec<f32> = (0..50).map(|row| (row % 3) as f32).collect();
    let result = kmeans(Matrix::new(&values, 1).unwrap(), 20, 10, 0, &Control::default()).unwrap();
    assert!(result.centroids.iter().all(|value| value.is_finite()));
    assert_eq!(result.inertia(), 0.0);
}
