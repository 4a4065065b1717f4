//! The `lemon_core._native` extension: conversions, errors and the release of the GIL.

mod cluster;
mod interrupt;
#[cfg(feature = "video")]
mod video;
mod views;

use pyo3::prelude::*;

pyo3::create_exception!(
    lemon_core,
    VideoError,
    pyo3::exceptions::PyException,
    "A video cannot be read."
);

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VideoError", module.py().get_type::<VideoError>())?;
    module.add("HAS_VIDEO", cfg!(feature = "video"))?;
    #[cfg(feature = "video")]
    video::register(module)?;
    views::register(module)?;
    cluster::register(module)
}
