//! RGB pictures, and the pixel shuffling that needs no codec.

/// A picture of 8-bit red, green and blue values, row after row, without padding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Columns.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// `width * height * 3` bytes.
    pub pixels: Vec<u8>,
}

/// One of the eight ways to turn or mirror a rectangle: transpose first, then flip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    /// Rows become columns.
    pub transpose: bool,
    /// Left and right change places.
    pub flip_x: bool,
    /// Top and bottom change places.
    pub flip_y: bool,
}

impl Orientation {
    /// The (width, height) that a picture of `size` has afterwards, or must have had before.
    pub fn resize(self, size: (usize, usize)) -> (usize, usize) {
        if self.transpose { (size.1, size.0) } else { size }
    }
}

impl Image {
    /// A black picture.
    pub fn black(width: usize, height: usize) -> Self {
        Self { width, height, pixels: vec![0; width * height * 3] }
    }

    /// This picture turned or mirrored.
    pub fn oriented(self, orientation: Orientation) -> Self {
        if orientation == Orientation::default() {
            return self;
        }
        let (width, height) = orientation.resize((self.width, self.height));
        let mut pixels = Vec::with_capacity(self.pixels.len());
        for y in 0..height {
            let y = if orientation.flip_y { height - 1 - y } else { y };
            for x in 0..width {
                let x = if orientation.flip_x { width - 1 - x } else { x };
                let (x, y) = orientation.resize((x, y));
                pixels.extend_from_slice(&self.pixels[(y * self.width + x) * 3..][..3]);
            }
        }
        Self { width, height, pixels }
    }

    /// Copies `tile` in with its top left corner at (`left`, `top`). It must fit.
    pub fn paste(&mut self, tile: &Image, left: usize, top: usize) {
        assert!(left + tile.width <= self.width && top + tile.height <= self.height);
        for (y, row) in tile.pixels.chunks_exact(tile.width * 3).enumerate() {
            self.pixels[((top + y) * self.width + left) * 3..][..row.len()].copy_from_slice(row);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grey(width: usize, values: &[u8]) -> Image {
        let pixels = values.iter().flat_map(|&v| [v; 3]).collect();
        Image { width, height: values.len() / width, pixels }
    }

    #[test]
    fn transposing_then_flipping_turns_clockwise() {
        let clockwise = Orientation { transpose: true, flip_x: true, flip_y: false };
        assert_eq!(grey(3, &[1, 2, 3, 4, 5, 6]).oriented(clockwise), grey(2, &[4, 1, 5, 2, 6, 3]));
    }

    #[test]
    fn pasting_changes_only_the_tile() {
        let mut board = Image::black(3, 2);
        board.paste(&grey(2, &[7, 8]), 1, 1);
        assert_eq!(board, grey(3, &[0, 0, 0, 0, 7, 8]));
    }
}
