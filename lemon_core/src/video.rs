//! Binds `lemon-video` to Python.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use lemon_image::RgbImage;
use lemon_video::{
    DamagedSpan, DecodeStream, Frame, ReadOptions, StreamPoll, VideoError, VideoFile, VideoInfo,
};
use numpy::{IntoPyArray, PyArray3, PyArrayMethods};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::exceptions::{self, value_error};
use crate::interrupt::run_interruptibly;

/// A width and a height, or columns and rows.
type SizeTuple = (usize, usize);
/// An H x W x 3 NumPy array of bytes.
type ImageArray<'py> = Bound<'py, PyArray3<u8>>;
/// An image and its time.
type FrameTuple<'py> = (ImageArray<'py>, f64);
/// The start and end of each damaged span.
type SpanTuples = Vec<(f64, f64)>;

/// A path, and the offset and length of each part of it that holds the video, if not all does.
#[derive(FromPyObject)]
struct FileTuple(PathBuf, Option<Vec<(u64, u64)>>);

impl From<FileTuple> for VideoFile {
    fn from(FileTuple(path, parts): FileTuple) -> Self {
        Self { path, parts }
    }
}

/// Adds the video functions and the `Sampler` class to the extension module.
pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyDecodeStream>()?;
    module.add_function(wrap_pyfunction!(media_info, module)?)?;
    module.add_function(wrap_pyfunction!(scan, module)?)?;
    module.add_function(wrap_pyfunction!(frames_at, module)?)?;
    module.add_function(wrap_pyfunction!(storyboard, module)?)
}

/// Returns the media info: width, height, duration, fps, codec, container and interlacing.
#[pyfunction(name = "probe")]
fn media_info(
    py: Python<'_>,
    file: FileTuple,
) -> PyResult<(usize, usize, f64, f64, String, String, bool)> {
    let file = VideoFile::from(file);
    let VideoInfo { width, height, duration, fps, codec, container, interlaced, .. } =
        run_read(py, &file.path, |_| lemon_video::read_media_info(&file))?;
    Ok((width, height, duration, fps, codec, container, interlaced))
}

/// Returns the number of frames, the number of keyframes, the duration and the damaged spans.
#[pyfunction]
fn scan(py: Python<'_>, file: FileTuple) -> PyResult<(usize, usize, f64, SpanTuples)> {
    let file = VideoFile::from(file);
    let contents = run_read(py, &file.path, |stop| lemon_video::scan_contents(&file, stop))?;
    Ok((contents.frames, contents.keyframes, contents.duration, span_tuples(contents.damage)))
}

/// Returns a frame for each of `times`, and the damaged spans.
#[pyfunction]
fn frames_at(
    py: Python<'_>,
    file: FileTuple,
    times: Vec<f64>,
    size: Option<SizeTuple>,
    tolerance: f64,
    threads: Option<usize>,
) -> PyResult<(Vec<FrameTuple<'_>>, SpanTuples)> {
    let file = VideoFile::from(file);
    let options = ReadOptions { size, tolerance, threads, skip_deblocking: false };
    let (frames, damage) =
        run_read(py, &file.path, |stop| lemon_video::frames_at(&file, &times, &options, stop))?;
    let frames = frames.into_iter().map(|frame| frame_tuple(py, frame)).collect::<PyResult<_>>()?;
    Ok((frames, span_tuples(damage)))
}

/// Returns one image of evenly spaced frames, and the damaged spans.
#[pyfunction]
fn storyboard(
    py: Python<'_>,
    file: FileTuple,
    grid: SizeTuple,
    size: SizeTuple,
    exact: bool,
    threads: Option<usize>,
) -> PyResult<(ImageArray<'_>, SpanTuples)> {
    let file = VideoFile::from(file);
    let (image, damage) = run_read(py, &file.path, |stop| {
        lemon_video::storyboard(&file, grid, size, exact, threads, stop)
    })?;
    Ok((image_array(py, image)?, span_tuples(damage)))
}

/// Frames that are being decoded in the background.
#[pyclass(frozen, name = "Sampler", module = "lemon_core._native")]
struct PyDecodeStream {
    path: PathBuf,
    stream: Mutex<DecodeStream>,
    /// The process that has the decoding threads.
    process_id: u32,
    /// The number of frames that will come, unless some are lost.
    #[pyo3(get)]
    planned: usize,
}

impl PyDecodeStream {
    fn wrap(path: PathBuf, stream: DecodeStream) -> Self {
        let planned = stream.planned_frames();
        Self { path, stream: Mutex::new(stream), process_id: std::process::id(), planned }
    }

    /// Runs `work` on the stream without the GIL.
    fn with_stream<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut DecodeStream) -> T + Send,
    ) -> PyResult<T> {
        if std::process::id() != self.process_id {
            let message = "a read does not survive a fork: call sample_frames in the child";
            return Err(PyRuntimeError::new_err(message));
        }
        Ok(py.detach(|| work(&mut self.stream.lock().expect("an earlier call panicked"))))
    }
}

#[pymethods]
impl PyDecodeStream {
    /// Starts reading `fps` frames per second.
    #[new]
    fn new(
        py: Python<'_>,
        file: FileTuple,
        fps: f64,
        size: Option<SizeTuple>,
        tolerance: f64,
        threads: Option<usize>,
        skip_deblocking: bool,
    ) -> PyResult<Self> {
        let file = VideoFile::from(file);
        let options = ReadOptions { size, tolerance, threads, skip_deblocking };
        let stream = run_read(py, &file.path, |stop| {
            lemon_video::sample_frames(&file, fps, &options, stop)
        })?;
        Ok(Self::wrap(file.path, stream))
    }

    /// Starts reading the frames on screen at the ascending `times`.
    #[staticmethod]
    fn at(
        py: Python<'_>,
        file: FileTuple,
        times: Vec<f64>,
        size: Option<SizeTuple>,
        threads: Option<usize>,
        skip_deblocking: bool,
    ) -> PyResult<Self> {
        let file = VideoFile::from(file);
        let options = ReadOptions { size, tolerance: 0.0, threads, skip_deblocking };
        let stream = run_read(py, &file.path, |stop| {
            lemon_video::stream_frames(&file, &times, &options, stop)
        })?;
        Ok(Self::wrap(file.path, stream))
    }

    /// Returns the next frame that can be decoded, or `None` at the end.
    fn next_frame<'py>(&self, py: Python<'py>) -> PyResult<Option<FrameTuple<'py>>> {
        loop {
            py.check_signals()?;
            let outcome = self.with_stream(py, DecodeStream::poll)?;
            match outcome.map_err(|error| to_exception(py, &self.path, error))? {
                StreamPoll::Decoded(frame) => return Ok(Some(frame_tuple(py, frame)?)),
                StreamPoll::End => return Ok(None),
                StreamPoll::Lost { .. } | StreamPoll::Pending => {}
            }
        }
    }

    /// Returns the damaged spans that have been found so far.
    fn damage(&self, py: Python<'_>) -> PyResult<SpanTuples> {
        self.with_stream(py, |stream| span_tuples(stream.damage()))
    }
}

/// Runs `work`, which reads `path`, without the GIL and with a stop flag that Ctrl-C sets.
fn run_read<T: Send>(
    py: Python<'_>,
    path: &Path,
    work: impl FnOnce(&AtomicBool) -> lemon_video::Result<T> + Send,
) -> PyResult<T> {
    let stop = AtomicBool::new(false);
    let outcome = run_interruptibly(py, &stop, |_| Ok(()), || work(&stop))?;
    outcome.map_err(|error| to_exception(py, path, error))
}

/// Turns a bad argument into a `ValueError`, and any other error into a `VideoError` with a
/// `cause`.
fn to_exception(py: Python<'_>, path: &Path, error: VideoError) -> PyErr {
    if let VideoError::Argument(invalid) = error {
        return value_error(invalid);
    }
    let exception = exceptions::VideoError::new_err(format!("{}: {error}", path.display()));
    match exception.value(py).setattr("cause", error.to_string()) {
        Ok(()) => exception,
        Err(failure) => failure,
    }
}

/// Hands an image to NumPy, without a copy.
fn image_array(py: Python<'_>, image: RgbImage) -> PyResult<ImageArray<'_>> {
    image.pixels.into_pyarray(py).reshape([image.height, image.width, 3])
}

fn frame_tuple(py: Python<'_>, frame: Frame) -> PyResult<FrameTuple<'_>> {
    Ok((image_array(py, frame.image)?, frame.time))
}

fn span_tuples(damage: Vec<DamagedSpan>) -> SpanTuples {
    damage.into_iter().map(|span| (span.start, span.end)).collect()
}
