"""Defines the options that several commands have in common."""

import functools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lemonkit import recipes
from lemonkit.cli import completion
from lemonkit.plugins import KINDS

Command = Callable[..., Any]
# Options that are short for a recipe's key.
SHORTHANDS: dict[str, tuple[str, dict[str, Any]]] = {
    "backbone": (
        "pretrain.backbone",
        {"help": "The backbone to start from: a name such as dinov2-small, timm:MODEL, a folder or a checkpoint file."},
    ),
    "augmentation": (
        "pretrain.augmentation",
        {"metavar": "NAME", "help": "How a frame's augmented views are made, such as multicrop or lemonfm."},
    ),
    "objective": (
        "pretrain.objective",
        {"metavar": "NAME", "help": "The pretraining method, such as dino, dinov2 or distillation."},
    ),
    "teacher": (
        "objective.distillation.teacher",
        {"metavar": "BACKBONE", "help": "The frozen teacher for distillation, in any form that --backbone takes."},
    ),
    "steps": (
        "pretrain.steps",
        {"type": int, "help": "The number of training steps. By default, it depends on the number of frames."},
    ),
    "batch-size": (
        "pretrain.batch_size",
        {"type": int, "help": "Frames in one training step, in total over all GPUs."},
    ),
    "devices": (
        "pretrain.devices",
        {"type": int, "help": "Training processes to launch on this machine, one for each GPU."},
    ),
    "head": (
        "evaluate.heads",
        {
            "multiple": True,
            "metavar": "NAME",
            "help": "A head to train and score, such as linear or knn. May be repeated.",
        },
    ),
    "label-fraction": (
        "evaluate.label_fraction",
        {"type": float, "help": "The fraction of the training labels to use."},
    ),
    "finetune": (
        "evaluate.finetune",
        {"is_flag": True, "default": None, "help": "Fine-tune the backbone with each head, instead of freezing it."},
    ),
    "executor": (
        "execution.executor",
        {"type": click.Choice(["local", "ray"]), "help": "Curate on this machine, or on a Ray cluster."},
    ),
    "workers": ("execution.workers", {"type": int, "help": "How many videos to curate at once."}),
    "verify": (
        "execution.verify",
        {"is_flag": True, "default": None, "help": "Read all the data set's stored files to check them for damage."},
    ),
    "case-column": ("run.case_column", {"metavar": "NAME", "help": "The column of --table that names the patients."}),
    "ignore-column": (
        "run.ignore_columns",
        {
            "multiple": True,
            "metavar": "NAME",
            "help": "A column of --table that looks like a patient id, but is not one. May be repeated.",
        },
    ),
    "seed": ("seed", {"type": int, "help": "The seed of every random choice."}),
    "device": ("device", {"help": "Where the models run: auto (the default), cpu, cuda or cuda:N."}),
}
CURATION = ("case-column", "ignore-column", "executor", "workers", "verify")
PRETRAINING = ("backbone", "augmentation", "objective", "teacher", "steps", "batch-size", "devices")
EVALUATION = ("head", "label-fraction", "finetune")

inputs = click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
dry_run = click.option("--dry-run", is_flag=True, help="List the stages and which are done, and change nothing.")
_FOLDER: dict[str, Any] = {"type": click.Path(), "metavar": "DIR"}
_BENCHMARK: dict[str, Any] = {"metavar": "NAME", "shell_complete": completion.components("benchmark")}
dataset = click.argument("dataset", type=click.Path())
device = click.option("--device", default="auto", **SHORTHANDS["device"][1])
table = click.option(
    "--table",
    type=click.Path(),
    metavar="FILE",
    help="A CSV, Excel or JSON table that gives each file's case (patient), title, procedure or consent.",
)
case_pattern = click.option(
    "--case-pattern", metavar="REGEX", help="A regular expression that finds the case (patient) in a file's path."
)


def output(text: str, **settings: Any) -> Callable[[Command], Command]:
    """Return the option -o, with `text` as its help."""
    return click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help=text, **settings)


def benchmark(command: Command) -> Command:
    """Add --benchmark and --data to a command."""
    name = click.option("--benchmark", help="The benchmark to score on. `lemon plugins` lists them.", **_BENCHMARK)
    data = click.option("--data", **_FOLDER, help="The folder or the table of the benchmark's labelled data.")
    return name(data(command))


def trained_heads(required: bool) -> Callable[[Command], Command]:
    """Return the option --head that takes the folders of trained heads."""
    text = "A trained head's folder, which `lemon evaluate -o` writes under refitted-heads/ or heads/. May be repeated."
    return click.option("--head", "heads", multiple=True, required=required, **_FOLDER, help=text)


def validation(command: Command) -> Command:
    """Add --validation and --validation-data to a command."""
    name = click.option("--validation", help="A benchmark whose score chooses the best checkpoint.", **_BENCHMARK)
    data = click.option(
        "--validation-data", **_FOLDER, help="The labelled data for --validation. Never give the test data."
    )
    return name(data(command))


def subset(command: Command) -> Command:
    """Add the options that choose the cases whose frames leave a data set."""
    case = click.option(
        "--case",
        "cases",
        metavar="CASE",
        multiple=True,
        help="Use only this case (patient), by its name or one of its videos. May be repeated.",
    )
    where = click.option(
        "--where",
        metavar="COLUMN=VALUE",
        multiple=True,
        callback=_parse_conditions,
        help="Use only files with this value in curation's --table. Repeat it for more columns, or for more values.",
    )
    waive = click.option(
        "--waive-consent", is_flag=True, help="Continue although --where does not filter on the table's consent column."
    )
    return case(where(waive(command)))


def _parse_conditions(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, equals, value = text.partition("=")
        # A comparison such as != must not be taken for its opposite.
        if not equals or column.rstrip().endswith(("!", "<", ">", "~")) or value.startswith("="):
            raise click.BadParameter(f"{text!r} is not COLUMN=VALUE")
        conditions.setdefault(column.strip(), []).append(value.strip())
    return conditions


def _parse_setting(change: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML if it parses as such, and plain text otherwise."""
    key, equals, text = map(str.strip, change.partition("="))
    if not (key and equals):
        raise click.BadParameter(f"{change!r} is not KEY=VALUE", param_hint="--set")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return key, text


changes = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting of the recipe, as in curate.fps=2. May be repeated.",
    callback=lambda _context, _parameter, texts: dict(map(_parse_setting, texts)),
    shell_complete=completion.keys,
)
_recipe = click.option(
    "--recipe",
    metavar="NAME|FILE",
    help="The settings: a built-in recipe or a TOML file. By default adapt, with an existing data set's settings "
    "for curation.",
    shell_complete=completion.recipes,
)
_filter = click.option(
    "--filter",
    "added_filters",
    multiple=True,
    metavar="NAME",
    help="Add a curation filter to the recipe's. `lemon plugins` lists them. May be repeated.",
    shell_complete=completion.components("filter"),
)


def recipe(
    *shorthands: str, filters: bool = False, curates: str | None = None, reads: str | None = None, trains: bool = True
) -> Callable[[Command], Command]:
    """Add the options that choose and change a recipe. The command gets the result as `recipe`.

    `curates` is the place of the command's data set within its output. With `reads`, the data set is that argument.
    Unless the command `trains` or scores, it gets only the settings of curation, which load faster.
    """
    names = [*shorthands, "seed", "device"]
    options: list[Callable[[Command], Command]] = [_recipe, changes]
    if filters:
        options.append(_filter)
    options += map(_shorthand, names)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_recipe(
            recipe: str | None, changes: dict[str, Any], added_filters: tuple[str, ...] = (), **arguments: Any
        ) -> Any:
            names_a_teacher = arguments.get(_parameter_name("teacher")) is not None
            for name in names:
                value = arguments.pop(_parameter_name(name))
                if value not in (None, ()):
                    recipe_key, _ = SHORTHANDS[name]
                    changes[recipe_key] = value
            recipe = arguments.pop("recipe_argument", None) or recipe
            dataset = None
            if curates and not recipe:
                dataset = arguments["output"] / curates
            elif reads and not recipe:
                dataset = arguments[reads]
            load = recipes.load_recipe if trains else recipes.load_curation_recipe
            loaded: Any = load(recipe or "adapt", changes, filters=added_filters, continuing=dataset)
            if names_a_teacher and loaded.pretrain.objective != "distillation":
                raise click.ClickException(
                    f"--teacher is for --objective distillation, not {loaded.pretrain.objective}"
                )
            return command(recipe=loaded, **arguments)

        decorated: Command = with_recipe
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _shorthand(name: str) -> Callable[[Command], Command]:
    """Return the option of one of SHORTHANDS."""
    _, settings = SHORTHANDS[name]
    complete = completion.components(name) if name in KINDS else None
    return click.option(f"--{name}", _parameter_name(name), shell_complete=complete, **settings)


def _parameter_name(shorthand: str) -> str:
    return "set_" + shorthand.replace("-", "_")
