//! Lets another thread watch and stop a long call.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

/// Shared between a call and whoever waits for it.
#[derive(Debug, Default)]
pub struct Control {
    /// Raise this to end the call soon with [`Error::Interrupted`].
    pub stop: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
}

impl Control {
    /// The share of the work that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        (self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64).min(1.0)
    }

    /// Announces the work ahead, in row-to-row comparisons.
    pub(crate) fn expect(&self, comparisons: usize) {
        self.total.store(comparisons as u64, Relaxed);
    }

    pub(crate) fn advance(&self, comparisons: usize) -> Result<()> {
        self.done.fetch_add(comparisons as u64, Relaxed);
        if self.stop.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}
