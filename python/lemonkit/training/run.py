"""A run's folder.

Each different training has a folder of its own under `training/`, so that changing an option
destroys nothing. `backbone/` and `run.json` are those of the one that was last asked for.
"""

import json
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from lemonkit.errors import LemonError
from lemonkit.files import atomic, key_of, read_manifest, write_json
from lemonkit.plugins.backbones import Encoder

FORMAT = 1
MANIFEST = "run.json"


class Run:
    """One training. `backbone` is the folder that timm loads as "local-dir:..."."""

    def __init__(self, path: Path, dataset: str, recipe: dict[str, Any], videos: list[str]) -> None:
        self.path, self.recipe = path, recipe
        self.backbone = path / "backbone"
        self._identity = {"training": key_of(dataset, recipe), "dataset": dataset, "recipe": recipe, "videos": videos}
        self._folder = path / "training" / key_of(dataset, recipe)
        self.checkpoint = self._folder / "checkpoint.safetensors"
        self._log = self._folder / "metrics.jsonl"
        self.check_folder(path)

    @staticmethod
    def check_folder(path: Path) -> None:
        """Refuse a folder in which a run would overwrite what it did not write."""
        if (path / MANIFEST).exists():
            read_manifest(path / MANIFEST, FORMAT)
        elif (path / "backbone").exists():
            raise LemonError(f"{path}: holds a backbone folder that is not from a run; choose a new folder")

    @property
    def finished(self) -> bool:
        return (self._folder / "backbone").exists()

    def metrics(self) -> list[dict[str, float]]:
        """One entry a step. A line that a kill cut short is left out."""
        lines = self._log.read_text().split("\n")[:-1] if self._log.exists() else []
        return [json.loads(line) for line in lines]

    def begin(self, steps_done: int) -> None:
        """Forget what was logged after the checkpoint from which training goes on."""
        self._describe(self._folder)
        logged = self.metrics()[:steps_done]
        with atomic(self._log) as partial:
            partial.write_text("".join(json.dumps(entry) + "\n" for entry in logged))

    def log(self, entry: dict[str, float]) -> None:
        with self._log.open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def finish(self, encoder: Encoder) -> None:
        with atomic(self._folder / "backbone") as partial:
            partial.mkdir()
            encoder.export(partial)

    def publish(self) -> None:
        """Make this training's backbone the run's."""
        manifest = self.path / MANIFEST
        current = manifest.exists() and read_manifest(manifest, FORMAT).get("training") == self._identity["training"]
        if not (current and self.backbone.exists()):
            write_json(manifest, {"format": FORMAT, "training": None})
            with atomic(self.backbone) as partial:
                shutil.copytree(self._folder / "backbone", partial)
            self._describe(self.path)

    def _describe(self, folder: Path) -> None:
        write_json(folder / MANIFEST, {"format": FORMAT, "lemonkit": metadata.version("lemonkit"), **self._identity})
