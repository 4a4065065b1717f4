//! RGB pictures: turning and tiling them, and making the random views that self-supervised methods train on.

mod blur;
mod image;
mod render;
mod source;
mod view;

pub use image::{Image, Orientation};
pub use render::Renderer;
pub use source::{Crop, Source};
pub use view::{Plan, Step, View, plan_views};

/// Why a view cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The decoder refused the bytes.
    #[error("not a readable JPEG: {0}")]
    Jpeg(String),
    /// An argument is out of range.
    #[error("{0}")]
    Invalid(&'static str),
}
