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

/// Rows that spread less and less along each column, as embeddings do along their principal axes.
fn tapered(rows: usize, columns: usize, scale: f32, seed: u64) -> Vec<f32> {
    let values = blobs(rows, columns, 5.0, seed).into_iter().enumerate();
    values.map(|(n, value)| scale * value / (1.0 + (n % columns) as f32 / 2.0)).collect()
}

fn table(values: &[f32], columns: usize) -> Rows<'_> {
    Rows::new(&[Shard::Single(values)], columns, &Control::default()).unwrap()
}

/// Asserts that labels and inertia are what brute force finds.
fn check(values: &[f32], columns: usize, result: &Clustering) {
    let mut inertia = 0.0;
    for (row, &label) in values.chunks(columns).zip(&result.labels) {
        let all: Vec<_> = result.centroids.chunks(columns).map(|c| squared(row, c)).collect();
        let least = all.iter().copied().fold(f64::MAX, f64::min);
        assert!(all[label as usize] <= least * (1.0 + 1e-6), "{} > {least}", all[label as usize]);
        inertia += all[label as usize];
    }
    assert!((result.inertia() - inertia).abs() <= 1e-5 * inertia);
}

fn squared(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| {
        a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>()
    };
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
        let x = &table(&values, columns);
        let k = 1 + (share * (rows - 1) as f64) as usize;
        let run = || kmeans(x, k, 10, seed, &Control::default()).unwrap();
        let result = on_threads(1, run);
        prop_assert_eq!(&result, &on_threads(3, run));
        check(&values, columns, &result);
    }

    /// These sizes bring in the sketches and the walls.
    #[test]
    fn pruning_never_changes_a_label(
        columns in 48usize..100,
        k in 260usize..600,
        scale in prop::sample::select(vec![1e-9, 1.0, 1e12]),
        two_step: bool,
        seed: u64,
    ) {
        let values = tapered(2500, columns, scale, seed);
        let (x, control) = (table(&values, columns), Control::default());
        let options = HierarchyOptions { iterations: 3, resamplings: 0, two_step: Some(two_step), seed };
        let run = || hierarchical_kmeans(&x, &[k], options, &control).unwrap().remove(0);
        let result = on_threads(1, run);
        prop_assert!(control.progress() > 0.99);
        prop_assert_eq!(&result, &on_threads(3, run));
        prop_assert_eq!(&result.labels, &assign(&x, &result.centroids, &control).unwrap());
        check(&values, columns, &result);
    }

    #[test]
    fn rows_are_dropped_exactly_when_an_earlier_kept_row_is_close(
        rows in 1usize..5000,
        threshold in 0.9..0.995f64,
        seed: u64,
    ) {
        let values = blobs(rows, 6, 0.0, seed);
        let x = &table(&values, 6);
        let stands_for = representatives(x, threshold, &Control::default()).unwrap();
        let mut kept: Vec<usize> = Vec::new();
        for (row, &other) in stands_for.iter().enumerate() {
            let margin = |other| cosine(&values[6 * row..][..6], &values[6 * other..][..6]) - threshold;
            if other as usize == row {
                prop_assert!(kept.iter().all(|&other| margin(other) <= 0.0));
                kept.push(row);
            } else {
                prop_assert!(kept.contains(&(other as usize)) && margin(other as usize) > 0.0);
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
        let options = HierarchyOptions { iterations: 5, resamplings: 2, two_step: None, seed };
        let x = &table(&values, 4);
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
    let result = kmeans(&table(&values, 1), 20, 10, 0, &Control::default()).unwrap();
    assert!(result.centroids.iter().all(|value| value.is_finite()));
    assert_eq!(result.inertia(), 0.0);
}
