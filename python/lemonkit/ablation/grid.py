"""Reads the TOML file that describes an ablation, and works out its cells, their recipes and their folders."""

import itertools
import math
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from lemonkit._io.hashing import key_of
from lemonkit._io.options import Options
from lemonkit.errors import LemonError, suggestion
from lemonkit.evaluation import BenchmarkData, backbone_id, backbone_key, is_path, refuse_overlap_with_backbone
from lemonkit.plugins.evaluation import Benchmark, Head
from lemonkit.recipes import Recipe, load_recipe, merge, read_toml
from lemonkit.training import check_pretraining

NO_PRETRAINING = "none"  # the objective that scores a backbone as it is
FULL_CURATION = "full"  # the curation that the recipe has
NOT_APPLICABLE = "-"  # the augmentation and the curation of a cell that does not pretrain
MAX_CELLS = 10_000
MAX_COMPARISONS = 100
MAX_READABLE_NAME = 60  # characters, in the name of a folder


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


OneOrMany = BeforeValidator(_as_list)


class GridAxes(Options):
    """The `grid` table, with the values of each axis. An axis that is left out has the recipe's value."""

    backbone: Annotated[list[str], OneOrMany] = []
    objective: Annotated[list[str], OneOrMany] = [NO_PRETRAINING]
    augmentation: Annotated[list[str], OneOrMany] = []
    curation: Annotated[list[str], OneOrMany] = [FULL_CURATION]
    head: Annotated[list[str], OneOrMany] = []
    label_fraction: Annotated[list[float], OneOrMany] = []
    seed: Annotated[list[int], OneOrMany] = []


class CurationVariant(Options):
    """A `curation.NAME` table: the recipe's curation `without` some filters, and with other `settings`."""

    without: Annotated[list[str], OneOrMany] = []
    settings: dict[str, Any] = {}


class ComparisonOptions(Options):
    """A `comparison.NAME` table, whose axes and settings are laid over the file's.

    If it names a recipe, the file's settings do not apply to it.
    """

    recipe: str | None = None
    settings: dict[str, Any] = {}
    grid: GridAxes
    baseline: dict[str, str | float] = Field(min_length=1)


class GridFile(Options):
    """The whole file. Paths are relative to the working folder, and `settings` change the recipe in every cell."""

    inputs: Annotated[list[str], OneOrMany] = []
    table: str | None = None
    case_pattern: str | None = None
    recipe: str = "adapt"
    settings: dict[str, Any] = {}
    benchmarks: dict[str, str] = Field(min_length=1)
    grid: GridAxes = GridAxes()
    baseline: dict[str, str | float] = {}
    curation: dict[str, CurationVariant] = {}
    comparison: dict[str, ComparisonOptions] = Field({}, max_length=MAX_COMPARISONS)

    def with_comparison(self, comparison: ComparisonOptions) -> Self:
        """Return the file as it would be if it held only this comparison, at its top level."""
        changes: dict[str, Any] = {
            "grid": self.grid.model_copy(update=comparison.grid.model_dump(exclude_unset=True)),
            "baseline": comparison.baseline,
        }
        if comparison.recipe:
            changes |= {"recipe": comparison.recipe, "settings": comparison.settings}
        else:
            changes["settings"] = merge(self.settings, comparison.settings)
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Cell:
    """One value on each axis of a grid."""

    backbone: str
    objective: str
    augmentation: str
    curation: str
    head: str
    label_fraction: float
    seed: int

    @property
    def setting(self) -> dict[str, Any]:
        """The values on all axes but the seed, over which scores are averaged."""
        return {axis: value for axis, value in asdict(self).items() if axis != "seed"}

    @property
    def pretrains(self) -> bool:
        """Whether the backbone is pretrained before it is scored."""
        return self.objective != NO_PRETRAINING

    def canonical(self) -> Self:
        """Return the cell without values that have no effect on it, so that equivalent cells are equal."""
        if self.pretrains:
            return self
        return replace(self, augmentation=NOT_APPLICABLE, curation=NOT_APPLICABLE)


class Comparison:
    """One grid with its baseline, which is checked as a whole before any work.

    Attributes:
        location: The file, and the table in it, with which messages begin.
        name: That of its `comparison.NAME` table, or empty for a file's only grid.
        file: The file's content, with that table laid over it.
        base_recipe: The recipe before any cell changes it.
        axes: The values of each axis.
        cells: All their different combinations.
    """

    def __init__(
        self, location: str, name: str, file: GridFile, device: str | None, top_level: "Comparison | None" = None
    ) -> None:
        """Check a grid. `top_level` is the grid of the file's top level, if this is a `comparison.NAME` table."""
        self.location = location
        self.name = name
        self.file = file
        self._device = device
        self._top_level = top_level or self
        self.base_recipe = self._recipe_with({})
        self._default_augmentations: dict[tuple[str, str], str] = {}
        self.axes = self._axes_with_defaults()
        if not 0 < math.prod(map(len, self.axes.values())) <= MAX_CELLS:
            raise LemonError(f"{location}: the grid must have from 1 to {MAX_CELLS:,} cells")
        cells = [self._settled(Cell(*values)) for values in itertools.product(*self.axes.values())]
        self.cells = list(dict.fromkeys(cells))
        self._check()

    def cell_recipe(self, cell: Cell) -> Recipe:
        """Return the recipe that pretrains and evaluates a cell."""
        pretrain = {"backbone": cell.backbone, "objective": self.base_recipe.pretrain.objective}
        if cell.pretrains:
            pretrain["objective"] = cell.objective
            if self.file.grid.augmentation:
                pretrain["augmentation"] = cell.augmentation
        evaluate = {"heads": [cell.head], "label_fraction": cell.label_fraction}
        return self._recipe_with({"pretrain": pretrain, "evaluate": evaluate, "seed": cell.seed})

    def curation_recipe(self, name: str) -> Recipe:
        """Return the recipe of a value on the `curation` axis. It is the same for every seed."""
        variants = {FULL_CURATION: CurationVariant(), **self.file.curation}
        if name not in variants:
            raise LemonError(f"{self.location}: has no [curation.{name}]; {suggestion(name, variants)}")
        variant = variants[name]
        filters = self._recipe_with(variant.settings).curate.filters
        for dropped in variant.without:
            if dropped not in filters:
                problem = f"the recipe has no filter {dropped!r}"
                raise LemonError(f"{self.location}: {problem}; {suggestion(dropped, filters)}")
        remaining = [filter_name for filter_name in filters if filter_name not in variant.without]
        recipe = self._recipe_with(merge(variant.settings, {"curate": {"filters": remaining}}))
        return recipe.given(table=self.file.table, case_pattern=self.file.case_pattern)

    def baseline_of(self, cell: Cell) -> Cell:
        """Return the cell with the baseline's values on the axes that it names, and this cell's on the rest."""
        baseline_values: dict[str, Any] = dict(self.file.baseline)
        baseline = replace(cell, **baseline_values)
        # A cell that does not pretrain lacks values that its baseline may need.
        first_values = {axis: self.axes[axis][0] for axis, value in baseline.setting.items() if value == NOT_APPLICABLE}
        return self._settled(replace(baseline, **first_values))

    @cached_property
    def backbone_ids(self) -> dict[str, str]:
        """The opaque id of each backbone that is named by a path."""
        ids = {}
        for name in filter(is_path, self.axes["backbone"]):
            key = backbone_key(self.base_recipe.backbone_named(name), self.base_recipe.seed)
            ids[name] = backbone_id(name, key)
        return ids

    def dataset_folder(self, curation: str) -> str:
        """Return the folder of a curation's data set, relative to the output. Equal curations have the same one."""
        settings = self.curation_recipe(curation).curation().settings_to_keep()
        with suppress(LemonError):  # the variant may not fit the recipe of the top level
            if settings == self._top_level.curation_recipe(curation).curation().settings_to_keep():
                return f"datasets/{key_of(curation)}"
        return f"datasets/{key_of(curation, settings)}"

    def run_folder(self, cell: Cell, output: Path) -> str:
        """Return the folder of a cell's pretraining, relative to the ablation's `output`."""
        folder_by_path = self._run_folder(cell, cell.backbone)
        if (output / folder_by_path).exists():  # the first release hashed a backbone's path, which could be guessed
            return folder_by_path
        return self._run_folder(cell, self.backbone_ids.get(cell.backbone, cell.backbone))

    def arm_folder(self, cell: Cell) -> str:
        """Return the folder of a cell's heads, relative to the output. All values on the `head` axis share it."""
        backbone = self.backbone_ids.get(cell.backbone, cell.backbone)
        arm = replace(cell, backbone=backbone, head=NOT_APPLICABLE)
        readable = re.sub(r"[^\w.]+", "-", f"{backbone}-{cell.objective}")[:MAX_READABLE_NAME]
        return f"arms/{readable}-{key_of(asdict(arm), self._recipe_identity())[:8]}"

    def benchmarks(self) -> list[BenchmarkData]:
        """Return the file's benchmarks, whose data is not read yet."""
        case_names_recur = bool(self.base_recipe.run.case_names_recur)
        return [
            BenchmarkData(self.base_recipe.component(Benchmark, name), Path(data), case_names_recur)
            for name, data in self.file.benchmarks.items()
        ]

    def check_benchmarks(self, benchmarks: list[BenchmarkData]) -> None:
        """Refuse a head that suits no benchmark, and test data that chose the checkpoint of a backbone."""
        tasks = [task for benchmark in benchmarks for task in benchmark.load().tasks]
        for name in self.axes["head"]:
            head = self.base_recipe.component(Head, name)
            if not any(head.reads(task) for task in tasks):
                raise LemonError(f"{self.location}: the head {name!r} suits none of the benchmarks")
        for name in self.axes["backbone"]:
            for benchmark in benchmarks:
                refuse_overlap_with_backbone(Path(name), benchmark.load(), benchmark.case_names_recur)

    def check_pretrainings(self) -> None:
        """Refuse any combination of backbone, objective and augmentation that cannot be trained."""
        cell_by_method = {(cell.backbone, cell.objective, cell.augmentation): cell for cell in self.cells}
        for cell in cell_by_method.values():
            if cell.pretrains:
                recipe = self.cell_recipe(cell)
                check_pretraining(recipe.pretraining(), recipe.device)

    def _settled(self, cell: Cell) -> Cell:
        """Return the canonical cell. Unless the grid names augmentations, each objective has the recipe's for it."""
        if self.file.grid.augmentation or not cell.pretrains:
            return cell.canonical()
        method = cell.backbone, cell.objective
        if method not in self._default_augmentations:
            self._default_augmentations[method] = self.cell_recipe(cell).pretrain.augmentation
        return replace(cell, augmentation=self._default_augmentations[method])

    def _axes_with_defaults(self) -> dict[str, list[Any]]:
        recipe = self.base_recipe
        defaults: dict[str, list[Any]] = {
            "backbone": [recipe.pretrain.backbone],
            "augmentation": [recipe.pretrain.augmentation],
            "head": recipe.evaluate.heads,
            "label_fraction": [recipe.evaluate.label_fraction],
            "seed": [recipe.seed],
        }
        axes = {}
        for axis, values in self.file.grid:
            if not values:
                values = defaults.get(axis, [])
            axes[axis] = list(dict.fromkeys(values))
        return axes

    def _recipe_with(self, settings: dict[str, Any]) -> Recipe:
        try:
            return load_recipe(self.file.recipe, merge(self.file.settings, settings), device=self._device)
        except LemonError as error:
            raise LemonError(f"{self.location}: {error}") from error

    def _recipe_identity(self) -> tuple[str, dict[str, Any]]:
        """Return the recipe's name, and the settings with their dotted keys expanded."""
        return self.file.recipe, merge({}, self.file.settings)

    def _run_folder(self, cell: Cell, backbone: str) -> str:
        identity: list[object] = [backbone, cell.objective, cell.augmentation, cell.curation, cell.seed]
        if self._recipe_identity() != self._top_level._recipe_identity():
            identity.append(self._recipe_identity())
        return f"training-runs/{key_of(*identity)}"

    def _check(self) -> None:
        """Refuse a baseline that is not in the grid, pretraining without videos, and an unknown curation."""
        baseline_axes = self.cells[0].setting
        for axis, value in self.file.baseline.items():
            if axis not in baseline_axes:
                raise LemonError(f"{self.location}: baseline.{axis} is no axis; {suggestion(axis, baseline_axes)}")
            if value not in self.axes[axis]:
                problem = f"baseline.{axis} = {value!r} is not among the grid's {self.axes[axis]}"
                raise LemonError(f"{self.location}: {problem}")
        if any(cell.pretrains for cell in self.cells) and not self.file.inputs:
            raise LemonError(f"{self.location}: the grid pretrains, so `inputs` must name the videos")
        for name in self.axes["curation"]:
            self.curation_recipe(name)


def read_comparisons(path: Path, device: str | None) -> list[Comparison]:
    """Read a grid file's `comparison.NAME` tables, or its only grid."""
    file = GridFile.parse(read_toml(path), f"{path}: ")
    if bool(file.baseline) == bool(file.comparison):
        raise LemonError(f"{path}: it needs either a `baseline`, or [comparison.NAME] tables that each have one")
    top_level = Comparison(str(path), "", file, device)
    if not file.comparison:
        return [top_level]
    return [
        Comparison(f"{path}: comparison.{name}", name, file.with_comparison(options), device, top_level)
        for name, options in file.comparison.items()
    ]
