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
    "backbone": ("pretrain.backbone", {"help": "A plugin's name, timm:MODEL, a backbone folder or a checkpoint file."}),
    "augmentation": ("pretrain.augmentation", {"metavar": "NAME", "help": "The plugin that makes the views."}),
    "objective": ("pretrain.objective", {"metavar": "NAME", "help": "The plugin that gives the loss."}),
    "teacher": (
        "objective.distillation.teacher",
        {"metavar": "BACKBONE", "help": "The backbone to distil. It takes all that --backbone takes."},
    ),
    "steps": ("pretrain.steps", {"type": int, "help": "Training steps. By default they follow the data."}),
    "batch-size": ("pretrain.batch_size", {"type": int, "help": "Frames a step, over all ranks."}),
    "devices": ("pretrain.devices", {"type": int, "help": "Ranks to launch on this machine, one a GPU."}),
    "head": ("evaluate.heads", {"multiple": True, "metavar": "NAME", "help": "A head to score with. May be repeated."}),
    "label-fraction": (
        "evaluate.label_fraction",
        {"type": float, "help": "The fraction of the training labels to use."},
    ),
    "finetune": ("evaluate.finetune", {"is_flag": True, "default": None, "help": "Train the backbone with the head."}),
    "executor": ("execution.executor", {"type": click.Choice(["local", "ray"]), "help": "Where curation runs."}),
    "workers": ("execution.workers", {"type": int, "help": "Videos to curate at once."}),
    "verify": (
        "execution.verify",
        {"is_flag": True, "default": None, "help": "Check all stored files for damage."},
    ),
    "case-column": ("run.case_column", {"metavar": "NAME", "help": "The table's column that names the patients."}),
    "ignore-column": (
        "run.ignore_columns",
        {"multiple": True, "metavar": "NAME", "help": "A column of the table that names no patient. May be repeated."},
    ),
    "seed": ("seed", {"type": int, "help": "Decides every random choice."}),
    "device": ("device", {"help": "auto (the default), cpu, cuda or cuda:N."}),
}
CURATION = ("case-column", "ignore-column", "executor", "workers", "verify")
PRETRAINING = ("backbone", "augmentation", "objective", "teacher", "steps", "batch-size", "devices")
EVALUATION = ("head", "label-fraction", "finetune")

inputs = click.argument("inputs", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
dry_run = click.option("--dry-run", is_flag=True, help="List the stages and what is done, and change nothing.")
_FOLDER: dict[str, Any] = {"type": click.Path(), "metavar": "DIR"}
_BENCHMARK: dict[str, Any] = {"metavar": "NAME", "shell_complete": completion.components("benchmark")}
dataset = click.argument("dataset", type=click.Path())
device = click.option("--device", default="auto", **SHORTHANDS["device"][1])
table = click.option(
    "--table",
    type=click.Path(),
    metavar="FILE",
    help="CSV, Excel or JSON: the case, title, procedure or consent of files.",
)
case_pattern = click.option("--case-pattern", metavar="REGEX", help="The part of a file's path that names its case.")


def output(text: str, **settings: Any) -> Callable[[Command], Command]:
    """Return the option -o, with `text` as its help."""
    return click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help=text, **settings)


def benchmark(command: Command) -> Command:
    """Add --benchmark and --data to a command."""
    name = click.option("--benchmark", help="`lemon plugins` lists them.", **_BENCHMARK)
    data = click.option("--data", **_FOLDER, help="The benchmark's folder, or its table.")
    return name(data(command))


def trained_heads(required: bool) -> Callable[[Command], Command]:
    """Return the option --head that takes the folders of trained heads."""
    text = "A folder under the refitted-heads/ or heads/ that `lemon evaluate -o` writes. May be repeated."
    return click.option("--head", "heads", multiple=True, required=required, **_FOLDER, help=text)


def validation(command: Command) -> Command:
    """Add --validation and --validation-data to a command."""
    name = click.option("--validation", help="A benchmark that chooses the best checkpoint.", **_BENCHMARK)
    data = click.option("--validation-data", **_FOLDER, help="Its images and labels; never the test data.")
    return name(data(command))


def subset(command: Command) -> Command:
    """Add the options that choose the cases whose frames leave a data set."""
    case = click.option("--case", "cases", metavar="CASE", multiple=True, help="Only this case. It can be repeated.")
    where = click.option(
        "--where",
        metavar="COLUMN=VALUE",
        multiple=True,
        callback=_parse_conditions,
        help="Only files with this value in your table. Repeat it for more columns, or to allow more values.",
    )
    waive = click.option("--waive-consent", is_flag=True, help="Go on without filtering on a column of consent.")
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
    help="Change a setting of the recipe.",
    callback=lambda _context, _parameter, texts: dict(map(_parse_setting, texts)),
    shell_complete=completion.keys,
)
_recipe = click.option(
    "--recipe",
    metavar="NAME|FILE",
    help="The settings to start from. By default adapt, and for curation those of an existing data set.",
    shell_complete=completion.recipes,
)
_filter = click.option(
    "--filter",
    "added_filters",
    multiple=True,
    metavar="NAME",
    help="Add a filter. May be repeated.",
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
