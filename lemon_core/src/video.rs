//! Bindings of `lemon-video`.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use lemon_image::Image;
use lemon_video::{Damage, Error, Frames, Info, Next, ReadOptions};
use numpy::{IntoPyArray, PyArray3, PyArrayMethods};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::VideoError;
use crate::interrupt::interruptibly;

type Size = (usize, usize);
type Pixels<'py> = Bound<'py, PyArray3<u8>>;
type TimedPixels<'py> = (Pixels<'py>, f64);
type Spans = Vec<(f64, f64)>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Sampler>()?;
    module.add_function(wrap_pyfunction!(probe, module)?)?;
    module.add_function(wrap_pyfunction!(scan, module)?)?;
    module.add_function(wrap_pyfunction!(frames_at, module)?)?;
    module.add_function(wrap_pyfunction!(storyboard, module)?)
}

fn exception(path: &Path, error: Error) -> PyErr {
    match error {
        Error::Argument(cause) => PyValueError::new_err(cause),
        cause => {
            let error = VideoError::new_err(format!("{}: {cause}", path.display()));
            let noted = Python::attach(|py| error.value(py).setattr("cause", cause.to_string()));
            noted.err().unwrap_or(error)
        }
    }
}

fn read<T: Send>(
    py: Python<'_>,
    path: &Path,
    work: impl FnOnce(&AtomicBool) -> lemon_video::Result<T> + Send,
) -> PyResult<T> {
    let stop = AtomicBool::new(false);
    interruptibly(py, &stop, |_| Ok(()), || work(&stop))?.map_err(|error| exception(path, error))
}

fn pixels(py: Python<'_>, image: Image) -> PyResult<Pixels<'_>> {
    image.pixels.into_pyarray(py).reshape([image.height, image.width, 3])
}

fn spans(damage: Vec<Damage>) -> Spans {
    damage.into_iter().map(|span| (span.start, span.end)).collect()
}

#[pyfunction]
fn probe(
    py: Python<'_>,
    path: PathBuf,
) -> PyResult<(usize, usize, f64, f64, String, String, bool)> {
    let Info { width, height, duration, fps, codec, container, interlaced, .. } =
        read(py, &path, |_| lemon_video::probe(&path))?;
    Ok((width, height, duration, fps, codec, container, interlaced))
}

#[pyfunction]
fn scan(py: Python<'_>, path: PathBuf) -> PyResult<(usize, usize, f64, Spans)> {
    let contents = read(py, &path, |stop| lemon_video::scan(&path, stop))?;
    Ok((contents.frames, contents.keyframes, contents.duration, spans(contents.damage)))
}

#[pyfunction]
fn frames_at(
    py: Python<'_>,
    path: PathBuf,
    times: Vec<f64>,
    size: Option<Size>,
    tolerance: f64,
    threads: Option<usize>,
) -> PyResult<(Vec<TimedPixels<'_>>, Spans)> {
    let options = ReadOptions { size, tolerance, threads };
    let (frames, damage) =
        read(py, &path, |stop| lemon_video::frames_at(&path, &times, &options, stop))?;
    let frames = frames.into_iter().map(|frame| Ok((pixels(py, frame.image)?, frame.time)));
    Ok((frames.collect::<PyResult<_>>()?, spans(damage)))
}

#[pyfunction]
fn storyboard(
    py: Python<'_>,
    path: PathBuf,
    grid: Size,
    size: Size,
    exact: bool,
    threads: Option<usize>,
) -> PyResult<(Pixels<'_>, Spans)> {
    let (board, damage) =
        read(py, &path, |stop| lemon_video::storyboard(&path, grid, size, exact, threads, stop))?;
    Ok((pixels(py, board)?, spans(damage)))
}

#[pyclass(frozen, module = "lemon_core._native")]
struct Sampler {
    path: PathBuf,
    frames: Mutex<Frames>,
    process: u32,
    #[pyo3(get)]
    planned: usize,
}

impl Sampler {
    fn of(path: PathBuf, frames: Frames) -> Self {
        let (planned, process) = (frames.planned(), std::process::id());
        Self { path, frames: Mutex::new(frames), process, planned }
    }

    fn with_frames<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Frames) -> T + Send,
    ) -> PyResult<T> {
        if std::process::id() != self.process {
            let cause = "a read does not survive a fork: call sample_frames in the child";
            return Err(PyRuntimeError::new_err(cause));
        }
        Ok(py.detach(|| work(&mut self.frames.lock().expect("an earlier call panicked"))))
    }
}

#[pymethods]
impl Sampler {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        fps: f64,
        size: Option<Size>,
        tolerance: f64,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let options = ReadOptions { size, tolerance, threads };
        let frames =
            read(py, &path, |stop| lemon_video::sample_frames(&path, fps, &options, stop))?;
        Ok(Self::of(path, frames))
    }

    #[staticmethod]
    fn at(
        py: Python<'_>,
        path: PathBuf,
        times: Vec<f64>,
        size: Option<Size>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let options = ReadOptions { size, tolerance: 0.0, threads };
        let frames =
            read(py, &path, |stop| lemon_video::stream_frames(&path, &times, &options, stop))?;
        Ok(Self::of(path, frames))
    }

    fn next_frame<'py>(&self, py: Python<'py>) -> PyResult<Option<TimedPixels<'py>>> {
        loop {
            py.check_signals()?;
            match self.with_frames(py, Frames::poll)?.map_err(|e| exception(&self.path, e))? {
                Next::Frame(frame) => return Ok(Some((pixels(py, frame.image)?, frame.time))),
                Next::End => return Ok(None),
                Next::Lost(_) | Next::Waiting => {}
            }
        }
    }

    fn damage(&self, py: Python<'_>) -> PyResult<Spans> {
        self.with_frames(py, |frames| spans(frames.damage()))
    }
}
