//! Bindings of `lemon-cluster`.

use half::f16;
use lemon_cluster::{Clustering, Control, HierarchyOptions, Rows, Shard};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::interrupt::interruptibly;

type Vector<'py, T> = Bound<'py, PyArray1<T>>;
/// Flat centroids, labels and squared distances.
type Level<'py> = (Vector<'py, f32>, Vector<'py, u32>, Vector<'py, f32>);

#[derive(FromPyObject)]
enum Array<'py> {
    Single(PyReadonlyArray2<'py, f32>),
    Half(PyReadonlyArray2<'py, f16>),
}

impl Array<'_> {
    /// The values, and how many a row has.
    fn borrow(&self) -> PyResult<(Shard<'_>, usize)> {
        Ok(match self {
            Self::Single(array) => (Shard::Single(array.as_slice()?), array.shape()[1]),
            Self::Half(array) => (Shard::Half(array.as_slice()?), array.shape()[1]),
        })
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(kmeans, module)?)?;
    module.add_function(wrap_pyfunction!(assign, module)?)?;
    module.add_function(wrap_pyfunction!(hierarchical_kmeans, module)?)?;
    module.add_function(wrap_pyfunction!(balanced_sample, module)?)?;
    module.add_function(wrap_pyfunction!(representatives, module)?)
}

fn value_error(error: lemon_cluster::Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn level(py: Python<'_>, level: Clustering) -> Level<'_> {
    let Clustering { centroids, labels, distances } = level;
    (centroids.into_pyarray(py), labels.into_pyarray(py), distances.into_pyarray(py))
}

/// Each call gets a pool of its own: a global one would have no threads after a fork.
fn compute<T: Send>(
    py: Python<'_>,
    x: &[Array],
    threads: Option<usize>,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&Rows, &Control) -> lemon_cluster::Result<T> + Send,
) -> PyResult<T> {
    let (shards, columns): (Vec<_>, Vec<_>) =
        x.iter().map(Array::borrow).collect::<PyResult<_>>()?;
    let columns = columns.first().copied().unwrap_or(0);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build();
    let pool = pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
    let control = Control::default();
    let report = |py: Python<'_>, share: f64| {
        progress.iter().try_for_each(|progress| progress.call1(py, (share,)).map(drop))
    };
    let run = || pool.install(|| work(&Rows::new(&shards, columns, &control)?, &control));
    let result = interruptibly(py, &control.stop, |py| report(py, control.progress()), run)?;
    let result = result.map_err(value_error)?;
    report(py, 1.0)?;
    Ok(result)
}

#[pyfunction]
fn kmeans<'py>(
    py: Python<'py>,
    x: Vec<Array<'py>>,
    k: usize,
    iterations: usize,
    seed: u64,
    threads: Option<usize>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Level<'py>> {
    let result = compute(py, &x, threads, progress, |x, control| {
        lemon_cluster::kmeans(x, k, iterations, seed, control)
    })?;
    Ok(level(py, result))
}

#[pyfunction]
fn assign<'py>(
    py: Python<'py>,
    x: Vec<Array<'py>>,
    centroids: PyReadonlyArray2<'py, f32>,
    threads: Option<usize>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Vector<'py, u32>> {
    let centroids = centroids.as_slice()?;
    let labels = compute(py, &x, threads, progress, |x, control| {
        lemon_cluster::assign(x, centroids, control)
    })?;
    Ok(labels.into_pyarray(py))
}

#[pyfunction]
fn hierarchical_kmeans<'py>(
    py: Python<'py>,
    x: Vec<Array<'py>>,
    levels: Vec<usize>,
    options: (usize, usize, Option<bool>, u64),
    threads: Option<usize>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Vec<Level<'py>>> {
    let (iterations, resamplings, two_step, seed) = options;
    let options = HierarchyOptions { iterations, resamplings, two_step, seed };
    let hierarchy = compute(py, &x, threads, progress, |x, control| {
        lemon_cluster::hierarchical_kmeans(x, &levels, options, control)
    })?;
    Ok(hierarchy.into_iter().map(|result| level(py, result)).collect())
}

#[pyfunction]
fn balanced_sample<'py>(
    py: Python<'py>,
    labels: Vec<PyReadonlyArray1<'py, u32>>,
    distances: Option<PyReadonlyArray1<'py, f32>>,
    n: usize,
    seed: u64,
) -> PyResult<Vector<'py, u32>> {
    let labels = labels.iter().map(|labels| labels.as_slice()).collect::<Result<Vec<_>, _>>()?;
    let distances = distances.as_ref().map(|distances| distances.as_slice()).transpose()?;
    let rows = py.detach(|| lemon_cluster::balanced_sample(&labels, distances, n, seed));
    Ok(rows.map_err(value_error)?.into_pyarray(py))
}

#[pyfunction]
fn representatives<'py>(
    py: Python<'py>,
    x: Vec<Array<'py>>,
    threshold: f64,
    threads: Option<usize>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Vector<'py, u32>> {
    let rows = compute(py, &x, threads, progress, |x, control| {
        lemon_cluster::representatives(x, threshold, control)
    })?;
    Ok(rows.into_pyarray(py))
}
