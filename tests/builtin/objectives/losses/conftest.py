import pytest

from lemonkit.builtin.objectives.losses import cross_entropy


@pytest.fixture(params=[1 << 20, 45], ids=["one-chunk", "uneven-chunks"])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(cross_entropy, "_CPU_CHUNK_ELEMENTS", request.param)
