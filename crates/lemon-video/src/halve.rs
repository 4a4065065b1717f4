//! Halves planes by averaging, which is several times quicker than having swscale shrink them.

/// Bytes of one component, whose rows start `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct Plane<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

/// swscale reads whole SIMD words, from aligned rows and past their ends.
const PADDING: usize = 64;

/// The mean of each 2x2 block, in `spare`. `size` is the result's.
pub(crate) fn halve<'a>(plane: Plane, size: (usize, usize), spare: &'a mut Vec<u8>) -> Plane<'a> {
    let (width, height) = size;
    let stride = width.next_multiple_of(PADDING);
    spare.resize(stride * height + PADDING, 0);
    for (number, halved) in spare.chunks_exact_mut(stride).take(height).enumerate() {
        let row = |row: usize| plane.bytes[row * plane.stride..][..2 * width].as_chunks::<2>().0;
        let sum = |pair: &[u8; 2]| {
            let both = u16::from_ne_bytes(*pair);
            (both & 255) + (both >> 8)
        };
        for (mean, (upper, lower)) in
            halved.iter_mut().zip(row(2 * number).iter().zip(row(2 * number + 1)))
        {
            *mean = ((sum(upper) + sum(lower) + 2) >> 2) as u8;
        }
    }
    Plane { bytes: spare, stride }
}
