//! Fetches packets by their number in the index.

use ffmpeg_next::Packet;

use crate::demux::{Demuxer, Depth};
use crate::index::Index;
use crate::source::Source;
use crate::{Error, Result};

/// Below this many packets, reading on is cheaper than a seek.
const SHORTEST_SEEK: usize = 8;

pub(crate) struct Cursor<'a> {
    pub demuxer: Demuxer,
    index: &'a Index,
    /// The number of the packet that [`Self::read`] gives next.
    pub next: usize,
    landed_on: Option<Packet>,
    seeks: bool,
}

impl<'a> Cursor<'a> {
    pub fn open(source: &Source, index: &'a Index) -> Result<Self> {
        let mut demuxer = Demuxer::open(source, Depth::Packets)?;
        // Only here does a byte position identify a packet, so that a landing can be verified.
        let seeks = demuxer.is_any(&["mov", "matroska"])
            && index.packets.is_sorted_by(|a, b| a.position < b.position);
        if seeks {
            demuxer.ignore_other_streams();
        }
        Ok(Self { demuxer, index, next: 0, landed_on: None, seeks })
    }

    /// Gets to the keyframe `packet`. An MP4's table may flag one that the codec's parser denies;
    /// then it gets to the last true one before.
    pub fn go_to_keyframe(&mut self, mut packet: usize) -> Result<()> {
        loop {
            self.approach(packet)?;
            while self.next < packet {
                self.read()?;
            }
            let first = self.read()?;
            match self.index.packets[..packet].iter().rposition(|entry| entry.key) {
                Some(earlier) if !first.is_key() => packet = earlier,
                _ => {
                    (self.next, self.landed_on) = (packet, Some(first));
                    return Ok(());
                }
            }
        }
    }

    /// Gets to `packet` or to somewhere before it, by a seek if that pays.
    fn approach(&mut self, packet: usize) -> Result<()> {
        if packet >= self.next && (!self.seeks || packet < self.next + SHORTEST_SEEK) {
            return Ok(());
        }
        let (packets, seeks) = (&self.index.packets, self.seeks);
        for timestamp in
            [packets[packet].pts, packets[packet].dts].into_iter().flatten().filter(|_| seeks)
        {
            let found =
                if self.demuxer.seek(timestamp) { self.demuxer.next_packet()? } else { None };
            let position = found.as_ref().map_or(-1, |found| found.position() as i64);
            let number = packets.binary_search_by_key(&position, |entry| entry.position);
            if let Some(number) = number.ok().filter(|&number| number <= packet) {
                (self.next, self.landed_on) = (number, found);
                return Ok(());
            }
        }
        *self = Self { seeks: false, ..Self::open(&self.demuxer.source, self.index)? };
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
