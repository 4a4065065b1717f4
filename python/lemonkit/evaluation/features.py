"""A backbone's features of many images, stored in chunks so that an interrupted pass resumes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from lemonkit.errors import LemonError
from lemonkit.files import atomic, key_of
from lemonkit.images import Picture
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.evaluation import Features
from lemonkit.progress import progress_bar

CHUNK = 256


class Extractor:
    """`label` names the backbone in results. Without a `cache` folder nothing is stored."""

    def __init__(self, label: str, backbone: Backbone, device: str, seed: int, cache: Path | None) -> None:
        self.label, self._backbone, self._device, self._seed, self._cache = label, backbone, device, seed, cache
        self.identity = backbone.record(), seed

    @cached_property
    def _encoder(self) -> Encoder:
        torch.manual_seed(self._seed)  # a backbone with random weights gets those that the trainer starts from
        return self._backbone.load().to(self._device).eval()

    def features(self, identities: Sequence[object], picture: Callable[[int], Picture]) -> Features:
        """One row for each image. An identity must change whenever its image does."""
        chunks = [range(start, min(start + CHUNK, len(identities))) for start in range(0, len(identities), CHUNK)]
        files = {
            chunk: self._cache / f"{key_of(self.identity, identities[chunk.start : chunk.stop])}.npy"
            for chunk in chunks
            if self._cache
        }
        done = {chunk: np.load(file) for chunk, file in files.items() if file.exists()}
        if missing := [chunk for chunk in chunks if chunk not in done]:
            with progress_bar(f"Features: {self.label}"[:40], sum(map(len, missing))) as bar:
                for chunk in missing:
                    done[chunk] = embed_in_batches(self._encoder, chunk, picture, self.label, bar.advance)
                    if chunk in files:
                        with atomic(files[chunk]) as partial, partial.open("wb") as file:
                            np.save(file, done[chunk])
        return np.concatenate([done[chunk] for chunk in chunks])


def embed_in_batches(
    encoder: Encoder,
    rows: range,
    picture: Callable[[int], Picture],
    label: str,
    advance: Callable[[int], None] = lambda _: None,
) -> Features:
    size = 8 if encoder.mean.device.type == "cpu" else 128
    batches = []
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(rows), size):
            batches.append(encoder.embed(list(pool.map(picture, rows[start : start + size]))))
            advance(len(batches[-1]))
    if not all(np.isfinite(batch).all() for batch in batches):
        raise LemonError(f"the backbone {label} gives features that are not finite")
    return np.concatenate(batches)
