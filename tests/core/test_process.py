"""Living in a Python process: the GIL, Ctrl-C, fork and imports."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import lemon_core as lc
from clips import number_of, numbered


def test_ctrl_c_from_a_python_thread_ends_kmeans_early(request):
    """The thread can only send the signal in time if the call has released the GIL."""
    x = np.random.default_rng(0).normal(size=(200_000, 64)).astype(np.float32)
    shares = []
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        lc.kmeans(x, 50_000, threads=1, progress=shares.append)
    assert max(shares) < 0.5


def work(path):
    return [number_of(frame.pixels) for frame in lc.sample_frames(path)], lc.kmeans(np.eye(8), 3).inertia


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_can_read_and_cluster(tmp_path):
    path = numbered(tmp_path / "clip.mp4")
    left_early = lc.sample_frames(path, fps=25)
    next(left_early)
    expected = work(path)
    reader, writer = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: writer.send(work(path)), daemon=True)
    child.start()
    assert reader.poll(60)
    assert reader.recv() == expected


def test_the_core_never_imports_torch():
    script = "import sys, lemon_core; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
