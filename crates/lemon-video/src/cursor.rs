//! Fetches packets by their number in the index.

use std::path::Path;

use ffmpeg_next::Packet;

use crate::demux::Demuxer;
use crate::index::Index;
use crate::{Error, Result};

/// Below this many packets, reading on is cheaper than a seek.
const SHORTEST_SEEK: usize = 8;

pub(crate) struct Cursor<'a> {
    pub demuxer: Demuxer,
    path: &'a Path,
    index: &'a Index,
    /// The number of the packet that [`Self::read`] gives next.
    pub next: usize,
    landed_on: Option<Packet>,
    seeks: bool,
}

impl<'a> Cursor<'a> {
    pub fn open(path: &'a Path, index: &'a Index) -> Result<Self> {
        let demuxer = Demuxer::open(path)?;
        // Only here does a byte position identify a packet, so that a landing can be verified.
        let seeks = demuxer.is_any(&["mov", "matroska"])
            && index.packets.is_sorted_by(|a, b| a.position < b.position);
        Ok(Self { demuxer, path, index, next: 0, landed_on: None, seeks })
    }

    /// Jumps to the keyframe `packet` or to somewhere before it, if that pays.
    pub fn approach(&mut self, packet: usize) -> Result<()> {
        let packets = &self.index.packets;
        let worth_it = self.seeks && packet >= self.next + SHORTEST_SEEK;
        let Some(timestamp) = packets[packet].pts.filter(|_| worth_it) else { return Ok(()) };
        let found = if self.demuxer.seek(timestamp) { self.demuxer.next_packet()? } else { None };
        let number = found.as_ref().and_then(|found| {
            packets.binary_search_by_key(&(found.position() as i64), |entry| entry.position).ok()
        });
        match number {
            Some(number) if number <= packet => (self.next, self.landed_on) = (number, found),
            _ => *self = Self { seeks: false, ..Self::open(self.path, self.index)? },
        }
        Ok(())
    }

    pub fn read(&mut self) -> Result<Packet> {
        let packet = match self.landed_on.take() {
            None => self.demuxer.next_packet()?,
            landed_on => landed_on,
        };
        let position = self.index.packets[self.next].position;
        self.next += 1;
        packet
            .filter(|packet| packet.position() as i64 == position)
            .ok_or_else(|| Error::Unreadable("the file changed while it was being read".into()))
    }
}
