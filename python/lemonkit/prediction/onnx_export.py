"""Runs `lemon onnx`, which exports a backbone with its heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from lemonkit._io.files import AnyPath
from lemonkit.plugins.backbones import Backbone
from lemonkit.prediction.latency import describe_hardware, measure_latency
from lemonkit.prediction.model import load_model
from lemonkit.prediction.onnx_model import OnnxModel, input_and_output_names, random_pixels, require_onnx
from lemonkit.prediction.output_folder import writing_output
from lemonkit.recipes import Recipe, load_recipe

ONNX_FILE = "model.onnx"


@dataclass(frozen=True)
class Exported:
    """The result of `export_onnx`, with how the file ran in ONNX Runtime.

    Attributes:
        path: The ONNX file.
        difference: The largest difference between its outputs and PyTorch's, relative to each output's largest value.
        latency: The median time for one image, in ms.
        hardware: The processor and the number of threads with which that latency was measured.
    """

    path: Path
    difference: float
    latency: float
    hardware: str


def export_onnx(
    backbone: AnyPath | Backbone, heads: Sequence[AnyPath], output: AnyPath, recipe: Recipe | None = None
) -> Exported:
    """Export a backbone and its heads as one ONNX file, check it against PyTorch, and measure its latency on the CPU.

    Args:
        backbone: The backbone, in any form that `evaluate` accepts.
        heads: The folders of heads that `evaluate` trained on this backbone. With none, the model gives only features.
        output: The folder for `model.onnx`, and for `output.json`, which describes its inputs, outputs and classes.
        recipe: The options of the backbone. By default, `load_recipe()`.
    """
    require_onnx()
    model = load_model(backbone, heads, recipe or load_recipe()).cpu()
    inputs, outputs = input_and_output_names(model)
    classes = {name: head.classes for name, head in model.heads.items()}
    description = {"size": model.encoder.size, "inputs": inputs, "outputs": outputs, "classes": classes}
    with writing_output(Path(output), "onnx", description) as folder:
        exported = OnnxModel(model, folder / ONNX_FILE, torch.get_num_threads())

    one_image = [random_pixels(model, 1), *model.initial_memories()]
    latency = measure_latency(lambda: exported(*one_image))
    return Exported(Path(output, ONNX_FILE), exported.difference, latency, describe_hardware("cpu"))
