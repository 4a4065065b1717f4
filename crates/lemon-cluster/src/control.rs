//! Lets another thread watch and stop a long call.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

const WHOLE: f64 = (1u64 << 60) as f64;

/// Shared between a call and whoever waits for it.
#[derive(Debug, Default)]
pub struct Control {
    /// Raise this to end the call soon with [`Error::Interrupted`].
    pub stop: AtomicBool,
    done: AtomicU64,
}

impl Control {
    /// The share of the work that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        (self.done.load(Relaxed) as f64 / WHOLE).min(1.0)
    }

    pub(crate) fn meter(&self) -> Meter<'_> {
        Meter { control: self, share: 1.0 }
    }
}

/// A share of a call's work. Whoever gets one splits it up, and finishes every part.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    control: &'a Control,
    share: f64,
}

impl Meter<'_> {
    pub fn part(self, share: f64) -> Self {
        Self { share: self.share * share, ..self }
    }

    pub fn fraction(self, some: usize, all: usize) -> Self {
        self.part(some as f64 / all as f64)
    }

    /// For side work, which can be stopped but does not count.
    pub fn aside(self) -> Self {
        self.part(0.0)
    }

    pub fn finish(self) -> Result<()> {
        self.control.done.fetch_add((self.share * WHOLE) as u64, Relaxed);
        if self.control.stop.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}
