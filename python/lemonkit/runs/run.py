"""A run's folder.

Each different training has a separate folder under `training/`, so that changing an option destroys nothing. The
run's `backbone/`, `last/` and `run.json` are exported from the training that was last asked for.
"""

import json
import os
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lemonkit._io.files import PARTIAL_SUFFIX, atomic, copy_folder, discard, read_json, write_json
from lemonkit._io.folders import check_output_folder, read_manifest
from lemonkit._io.hashing import key_of, write_checksums
from lemonkit.dataset import Dataset
from lemonkit.plugins.backbone_components import WEIGHTS_FILE
from lemonkit.runs import layout
from lemonkit.runs.best_checkpoint import BestCheckpoint
from lemonkit.runs.checkpoints import CheckpointFolder
from lemonkit.runs.frame_index import FrameIndex
from lemonkit.runs.provenance import inherited_validations_of, validations_behind
from lemonkit.runs.teachers import TeacherRecord, teachers_of, write_teachers

if TYPE_CHECKING:
    from lemonkit.plugins.backbones import Encoder


class Run:
    """One training in a run's output folder, as `pretrain` returns it. The training need not have begun.

    Attributes:
        path: The run's output folder, which may hold several trainings.
        recipe: The settings that determine the trained weights.
        backbone: The folder of the exported best checkpoint.
        last: The folder of the exported final checkpoint.
        checkpoints: The folder of the checkpoint from which the training resumes.
        tensorboard: The folder of the training's TensorBoard logs.
        sheet: The contact sheet: an image file that shows some of the augmented views.
        output_cache: The folder that caches the outputs of frozen networks, such as a teacher. All the run's trainings
            share it.
    """

    def __init__(
        self, path: Path, dataset: str, recipe: dict[str, Any], videos: list[str], *, sheet: Path | None = None
    ) -> None:
        """Locate the training of a `recipe` on the data set with this fingerprint and these videos.

        `sheet` puts the contact sheet elsewhere, for images that are not de-identified.
        """
        self.check_folder(path)
        self._key = key_of(dataset, recipe)
        self._identity = {"training": self._key, "dataset": dataset, "recipe": recipe, "videos": videos}
        self._folder = path / layout.TRAININGS_FOLDER / self._key
        self._metrics_file = self._folder / layout.METRICS_FILE
        self._candidates = self._folder / layout.CANDIDATES_FOLDER
        self.path = path
        self.recipe = recipe
        self.backbone = path / layout.BEST_FOLDER
        self.last = path / layout.LAST_FOLDER
        self.checkpoints = self._folder / layout.CHECKPOINTS_FOLDER
        self.tensorboard = self._folder / layout.TENSORBOARD_FOLDER
        self.sheet = sheet or self._folder / layout.CONTACT_SHEET_FILE
        self.output_cache = path / layout.OUTPUT_CACHE_FOLDER

    @staticmethod
    def check_folder(path: Path) -> None:
        """Refuse a folder in which a run would overwrite what it did not write."""
        written_by_a_run: Sequence[str] = ()
        if (path / layout.MANIFEST_FILE).exists():
            manifest = read_manifest(path / layout.MANIFEST_FILE, layout.FORMAT)
            # Format 1 wrote no last/.
            written_by_a_run = [layout.BEST_FOLDER] if manifest["format"] == 1 else layout.EXPORT_FOLDERS
        problem = "holds a {name} folder that is not from a run"
        check_output_folder(path, problem, ours=written_by_a_run, at_risk=layout.EXPORT_FOLDERS)

    @property
    def finished(self) -> bool:
        """Whether the training has done all its steps and saved its best checkpoint."""
        return (self._folder / layout.BEST_FOLDER).exists()

    @property
    def steps_saved(self) -> int:
        """The number of steps that need not be done again."""
        if self.finished:
            return int(self.recipe["steps"])
        latest = CheckpointFolder(self.checkpoints).latest()
        return 0 if latest is None else latest.step

    @property
    def is_exported(self) -> bool:
        """Whether the run's `backbone` and `last` are this training's."""
        manifest = self.path / layout.MANIFEST_FILE
        if not manifest.exists() or read_manifest(manifest, layout.FORMAT).get("training") != self._key:
            return False
        return self.backbone.exists() and self.last.exists()

    @property
    def choice(self) -> BestCheckpoint:
        """The scores of the candidate checkpoints, and which of them is the best."""
        return BestCheckpoint.model_validate(read_json(self._folder / layout.BEST_CHECKPOINT_FILE))

    def metrics(self) -> list[dict[str, float]]:
        """Return what was logged at each step."""
        if not self._metrics_file.exists():
            return []
        # What follows the last newline is empty, or a line that a kill cut short.
        lines = self._metrics_file.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def frame_index(self, dataset: Dataset) -> FrameIndex:
        """Return this training's index of the data set's frames, which may have yet to be written."""
        frame_count = self.recipe.get("frames", len(dataset.rows("selected")))
        return FrameIndex(self._folder, frame_count, dataset.shards)

    def record_dataset(self, dataset: Path) -> None:
        """Record the data set's videos, and where it is. The path is relative, so it survives a move of both."""
        self._write_manifest(self._folder)  # before any frame is cached, so that a withdrawal finds the cache
        write_json(self._folder / layout.DATASET_PATH_FILE, os.path.relpath(dataset.resolve(), self.path.resolve()))

    def take_output_cache(self, other_run: Path) -> None:
        """Move here the cache of another run on the same data set, unless this run has one."""
        other_cache = other_run / layout.OUTPUT_CACHE_FOLDER
        if other_cache.exists() and not self.output_cache.exists():
            other_cache.rename(self.output_cache)

    def record_teachers(self, teachers: Sequence[TeacherRecord], starting_folder: Path | None) -> None:
        """Record this training's teachers, and those of the folder of its starting weights. Its exports name them."""
        inherited = teachers_of(starting_folder) if starting_folder else []
        write_teachers(self._folder / layout.STARTING_WEIGHTS_FOLDER, inherited)
        write_teachers(self._folder, list(dict.fromkeys([*teachers, *inherited])))

    def inherit_validations(self, parent_folders: Sequence[Path]) -> None:
        """Record the validation data that chose this training's starting weights or teachers. Its exports list it."""
        validations = {tuple(images) for folder in parent_folders for images in validations_behind(folder)}
        if validations:
            write_json(self._folder / layout.INHERITED_VALIDATIONS_FILE, sorted(validations))

    def begin(self, steps_done: int) -> None:
        """Write the training's manifest, and delete what was logged after the step from which it resumes."""
        self._write_manifest(self._folder)
        kept = self.metrics()[:steps_done]
        with atomic(self._metrics_file) as partial:
            partial.write_text("".join(json.dumps(entry) + "\n" for entry in kept))

    def log(self, entry: dict[str, float]) -> None:
        """Append one step's metrics to the log."""
        with self._metrics_file.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def record_timings(self, timings: dict[str, float]) -> None:
        """Record the seconds that the command which finished the training took, in all and for each of its parts."""
        write_json(self._folder / layout.TIMINGS_FILE, timings)

    def timings(self) -> dict[str, float]:
        """Return what `record_timings` has recorded, if anything."""
        file = self._folder / layout.TIMINGS_FILE
        return read_json(file) if file.exists() else {}

    def make_validation_scratch(self, step: int) -> Path:
        """Return an empty folder for the features of one validation, in place of any that a killed one has left."""
        self.delete_validation_scratch()
        # A new name for each, since other machines remember the files of a deleted folder for a while.
        folder = self._folder / f"{layout.VALIDATION_SCRATCH_PREFIX}{step}{PARTIAL_SUFFIX}"
        folder.mkdir(parents=True)
        return folder

    def delete_validation_scratch(self) -> None:
        """Delete the folder that `make_validation_scratch` has made."""
        for folder in list(self._folder.glob(f"{layout.VALIDATION_SCRATCH_PREFIX}*")):
            discard(folder)

    def save_candidate(self, step: int, encoder: "Encoder") -> None:
        """Save the weights of a checkpoint that is the best so far."""
        teachers = teachers_of(self._folder if step else self._folder / layout.STARTING_WEIGHTS_FOLDER)
        self._save_encoder(encoder, self._candidates / str(step), teachers)

    def delete_other_candidates(self, step: int) -> None:
        """Delete the weights of every candidate but the one of this step."""
        for folder in list(self._candidates.glob("*")):
            if folder.name != str(step):
                discard(folder)

    def delete_checkpoints(self) -> None:
        """Delete the state from which a training resumes, which a finished one does not need."""
        if self.checkpoints.exists():
            discard(self.checkpoints)

    def finish(self, last: "Encoder", best: BestCheckpoint, validation_images: Sequence[str]) -> None:
        """Save the final weights, and make the best candidate the training's backbone."""
        self._save_encoder(last, self._folder / layout.LAST_FOLDER, teachers_of(self._folder))
        write_json(self._folder / layout.BEST_CHECKPOINT_FILE, best.model_dump())
        candidate = self._candidates / str(best.chosen.step)
        if validation_images:
            write_json(candidate / layout.VALIDATION_IMAGES_FILE, list(validation_images))
        candidate.rename(self._folder / layout.BEST_FOLDER)

    def export(self) -> None:
        """Copy this training's best and last weights to the run's `backbone` and `last`."""
        if self.is_exported:
            return
        # Until both are copied, the manifest must claim no training.
        write_json(self.path / layout.MANIFEST_FILE, {"format": layout.FORMAT, "training": None})
        for name in layout.EXPORT_FOLDERS:
            copy_folder(self._folder / name, self.path / name)
        self._write_manifest(self.path)

    def _write_manifest(self, folder: Path) -> None:
        manifest = {"format": layout.FORMAT, "lemonkit": metadata.version("lemonkit"), **self._identity}
        write_json(folder / layout.MANIFEST_FILE, manifest)

    def _save_encoder(self, encoder: "Encoder", folder: Path, teachers: Sequence[TeacherRecord]) -> None:
        with atomic(folder) as partial:
            partial.mkdir()
            encoder.export(partial)
            write_teachers(partial, teachers)
            validations = inherited_validations_of(self._folder)
            if validations:
                write_json(partial / layout.INHERITED_VALIDATIONS_FILE, validations)
            write_checksums(partial, WEIGHTS_FILE)
