//! The highest few scores of each row.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(crate) struct Leaders {
    count: usize,
    /// For each row, ranks and labels, with the lowest on top.
    heaps: Vec<BinaryHeap<Reverse<(i32, u32)>>>,
}

impl Leaders {
    pub fn new(rows: usize, count: usize) -> Self {
        Self { count, heaps: (0..rows).map(|_| BinaryHeap::with_capacity(count)).collect() }
    }

    /// Takes a score that beats what was last returned, and returns the next one to beat.
    pub fn offer(&mut self, row: usize, label: u32, score: f32) -> f32 {
        let (heap, entry) = (&mut self.heaps[row], Reverse((flip(score.to_bits() as i32), label)));
        if heap.len() < self.count {
            heap.push(entry);
        } else if let Some(mut lowest) = heap.peek_mut() {
            *lowest = entry;
        }
        let lowest = heap.peek().filter(|_| heap.len() == self.count);
        lowest.map_or(f32::MIN, |Reverse((rank, _))| f32::from_bits(flip(*rank) as u32))
    }

    /// Each row's labels, highest score first.
    pub fn finish(self) -> Vec<Vec<u32>> {
        let labels = |heap: BinaryHeap<_>| {
            heap.into_sorted_vec().iter().map(|Reverse((_, label))| *label).collect()
        };
        self.heaps.into_iter().map(labels).collect()
    }
}

/// Between the bits of a float and an integer that sorts as the float does, either way.
fn flip(bits: i32) -> i32 {
    if bits < 0 { bits ^ i32::MAX } else { bits }
}
