"""The settings of an evaluation, and the heads and metrics that they give each task."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lemonkit._io.options import Options
from lemonkit._nn.devices import Precision, infers_in_bf16
from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins.evaluation import Head, LabelledImages, Segmentation, Task
from lemonkit.plugins.media import installed_readers
from lemonkit.plugins.metrics import Metric
from lemonkit.plugins.networks import Reads
from lemonkit.plugins.readers import Reader
from lemonkit.plugins.registry import registry
from lemonkit.training import RESUMABLE_OPTIONS, TrainerOptions

FINETUNE_GRADIENT_CLIP = 1.0
FINETUNE_WARMUP = 0.1


class EvaluateOptions(Options):
    """The `evaluate` table of a recipe. `base.toml` explains the keys."""

    heads: list[str] = Field(min_length=1)
    metrics: list[str] = Field(default_factory=list)
    label_fraction: float = Field(gt=0, le=1)
    finetune: bool
    refit: bool = True
    precision: Precision = "auto"
    map_cache_gib: NonNegativeFloat = 8
    resamples: int = Field(ge=100, le=100_000)
    frame_pairs: int = Field(ge=2, le=10_000)


class FinetuneTrainerOptions(TrainerOptions):
    """The trainer's options for fine-tuning, with its length."""

    epochs: PositiveFloat
    least_steps: PositiveInt

    def total_steps(self, num_images: int) -> int:
        """Return the number of steps for a training set of this size."""
        return max(math.ceil(self.epochs * num_images / self.batch_size), self.least_steps)


class FinetuneOptions(Options):
    """The `finetune` table of a recipe. `least_steps` is the minimum of steps, and `probes` counts validations."""

    epochs: PositiveFloat
    least_steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    head_learning_rate: NonNegativeFloat
    layer_decay: float = Field(gt=0, le=1)
    weight_decay: NonNegativeFloat
    probes: PositiveInt

    def for_trainer(self, pretrain: TrainerOptions) -> FinetuneTrainerOptions:
        """Return the trainer's options. Devices, workers, precision and the like come from the `pretrain` table."""
        execution = pretrain.model_dump(include={*RESUMABLE_OPTIONS, "precision"})
        fixed = {"gradient_clip": FINETUNE_GRADIENT_CLIP, "warmup": FINETUNE_WARMUP}
        return FinetuneTrainerOptions.parse(execution | fixed | self.model_dump())


@dataclass(frozen=True)
class TaskSetup:
    """One task with one head that suits it, and the metrics that score them.

    Attributes:
        reads: The head's input for this task.
        task_metrics: The metrics that the task names.
        extra_metrics: Those of `evaluate.metrics` that suit the task, and that it does not name.
        primary_metric: The one of `task_metrics` that validation goes by.
    """

    task: Task | Segmentation
    head: Head
    reads: Reads
    task_metrics: Sequence[Metric]
    extra_metrics: Sequence[Metric]
    primary_metric: Metric

    @property
    def metrics(self) -> list[Metric]:
        """All the metrics, in the order in which results list them."""
        return [*self.task_metrics, *self.extra_metrics]


@dataclass(frozen=True)
class Evaluation:
    """All the settings of an evaluation, with the components that they name.

    Attributes:
        tuning: The trainer's options, if the backbone is fine-tuned.
        metrics: The components of `evaluate.metrics`.
        metric_options: The `metric` table, for the metrics that only a task names.
        readers: The readers of the benchmark's files, in the order in which each file is offered to them.
    """

    options: EvaluateOptions
    heads: Sequence[Head]
    tuning: FinetuneTrainerOptions
    seed: int
    device: str
    metrics: Sequence[Metric] = ()
    metric_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    readers: Sequence[Reader] = field(default_factory=installed_readers)

    @property
    def bf16(self) -> bool:
        """Whether frozen backbones run in bf16."""
        return infers_in_bf16(self.options.precision, self.device)

    def suits(self, data: LabelledImages) -> bool:
        """Return whether some head suits some task of a benchmark."""
        return any(_reads(head, task, data) for task in data.tasks for head in self.heads)

    def task_setups(self, data: LabelledImages) -> list[TaskSetup]:
        """Pair each task of a benchmark with each head that suits it. Refuse a metric that does not fit its task."""
        if not self.suits(data):
            names = ", ".join(head.name for head in self.heads)
            remedy = "`lemon plugins` lists the others"
            raise LemonError(f"this benchmark suits none of the heads asked for ({names}); {remedy}")
        setups = []
        for task in data.tasks:
            for head in self.heads:
                reads = _reads(head, task, data)
                if reads:
                    setups.append(self._task_setup(task, head, reads))
        return setups

    def _task_setup(self, task: Task | Segmentation, head: Head, reads: Reads) -> TaskSetup:
        names = list(dict.fromkeys(task.metrics or _default_metrics(task)))
        task_metrics = [self._task_metric(task, name) for name in names]
        extra_metrics = [metric for metric in self.metrics if metric.name not in names and metric.suits(task)]
        # A task names its primary metric first, but among the defaults it is the last.
        primary_metric = task_metrics[0] if task.metrics else task_metrics[-1]
        return TaskSetup(task, head, reads, task_metrics, extra_metrics, primary_metric)

    def _task_metric(self, task: Task | Segmentation, name: str) -> Metric:
        """Return a metric that a task names. One of `evaluate.metrics` comes before an installed one."""
        request = f"the task {task.name!r} asks for the metric {name!r}"
        given = {metric.name: metric for metric in self.metrics}
        if name in given:
            metric = given[name]
        elif name in registry().names(Metric.kind):
            metric = Metric.create(name, self.metric_options.get(name))
        else:
            raise LemonError(f"{request}; {suggestion(name, self._suitable_metrics(task))}")
        if not metric.suits(task):
            choices = ", ".join(self._suitable_metrics(task))
            raise LemonError(f"{request}, which is not defined for {_describe_labels(task)}; choose from {choices}")
        return metric

    def _suitable_metrics(self, task: Task | Segmentation) -> list[str]:
        """List the metrics that a task could name, for a message."""
        metrics = {metric.name: metric for metric in self.metrics}
        for name in registry().names(Metric.kind):
            with suppress(LemonError):  # it is broken, or needs options
                metrics.setdefault(name, Metric.create(name, self.metric_options.get(name)))
        return [name for name, metric in metrics.items() if metric.suits(task)]


def _reads(head: Head, task: Task | Segmentation, data: LabelledImages) -> Reads | None:
    """Return a head's input for a task, or None if it does not suit. A whole video has no feature map."""
    reads = head.reads(task)
    if reads and "map" in reads and data.whole_videos:
        return None
    return reads


def _default_metrics(task: Task | Segmentation) -> Sequence[str]:
    """Return the metrics of a task that names none. The last is its primary metric."""
    if isinstance(task, Segmentation):
        return Segmentation.metrics
    if task.multilabel:
        return ["mAP"]
    return ["accuracy", "macro F1"]


def _describe_labels(task: Task | Segmentation) -> str:
    if isinstance(task, Segmentation):
        return "masks"
    if task.multilabel:
        return "any number of classes an image"
    return f"one of {len(task.classes)} classes an image"
