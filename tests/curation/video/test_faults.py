"""A GPU that fails stops the command, and sets no video aside."""

import pytest

import lemonkit
from lemonkit.curation import curate_videos
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Encoder
from small_data_sets import SETTINGS, clips, curate


@pytest.mark.parametrize("message", ["cuDNN error: CUDNN_STATUS_NOT_INITIALIZED", "CUBLAS_STATUS_ALLOC_FAILED"])
def test_an_error_of_a_gpus_library_stops_the_command(tmp_path, monkeypatch, message):
    def fail(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(Encoder, "embed", fail)
    clips(tmp_path, "a.mp4")
    with pytest.raises(LemonError, match=rf"the GPU has failed \({message}\)"):
        curate(tmp_path / "a.mp4", tmp_path / "out")


def test_a_worker_that_cannot_use_its_gpu_stops_the_command(tmp_path):
    clips(tmp_path, "a.mp4")
    recipe = lemonkit.load_recipe(settings=SETTINGS | {"execution.workers": 1})
    with pytest.raises(LemonError, match=r"the worker on .*: no device 'cuda:99'"):
        curate_videos([tmp_path / "a.mp4"], tmp_path / "out", recipe.curation(), "cuda:99", recipe.execution)
