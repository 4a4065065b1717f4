//! Runs long work without the GIL while the calling thread keeps listening for Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;

const PATIENCE: Duration = Duration::from_millis(50);

/// Calls `tick` now and then. An exception from it, or from a signal handler, raises `stop`.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    stop: &AtomicBool,
    tick: impl Fn(Python<'_>) -> PyResult<()> + Sync,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    py.detach(|| {
        std::thread::scope(|scope| {
            let (working, finished) = channel::<()>();
            let worker = scope.spawn(move || {
                let _hangs_up_when_done = working;
                work()
            });
            while finished.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals().and_then(|()| tick(py)))
                    .inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
            }
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
