//! k-means, hierarchies of k-means, near-duplicate removal and balanced sampling.
//!
//! Work runs on the current rayon pool. A result depends on the seed, never on the thread count.

mod cells;
mod control;
mod duplicates;
mod error;
mod hierarchy;
mod kernel;
mod kmeans;
mod leaders;
mod lloyd;
mod matrix;
mod projection;
mod rows;
mod sampling;
mod search;
mod seeding;
mod swaps;
mod two_step;
mod vectors;

pub use control::Control;
pub use duplicates::representatives;
pub use error::{Error, Result};
pub use hierarchy::{HierarchyOptions, hierarchical_kmeans};
pub use kmeans::{Clustering, assign, kmeans};
pub use rows::{Rows, Shard};
pub use sampling::balanced_sample;

type Random = rand_chacha::ChaCha8Rng;
