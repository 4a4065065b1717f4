"""Converts a model to ONNX, and runs the file in ONNX Runtime."""

import importlib.util
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lemonkit.errors import LemonError, first_line
from lemonkit.prediction.model import MultiHeadModel

TOLERANCE = 1e-3  # as a fraction of an output's largest value
TRACED_BATCH_SIZE = 2
CHECKED_BATCH_SIZES = (3, 1)


class OnnxModel:
    """A model that is converted, written to `path`, and opened on some CPU `threads`. It is called as the model is.

    A file that does not agree with PyTorch is refused.

    Attributes:
        difference: Its largest difference from PyTorch, relative to each output's largest value.
    """

    def __init__(self, model: MultiHeadModel, path: Path, threads: int) -> None:
        self._input_names, _ = input_and_output_names(model)
        _convert(model, path)
        import onnxruntime  # it comes with the extra `onnx`

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.difference = self._difference_from(model)
        if np.isnan(self.difference) or self.difference > TOLERANCE:
            problem = f"differs from PyTorch by {self.difference:.2g}"
            raise LemonError(f"the export of {model.backbone_name} {problem}, and is not kept")

    def __call__(self, pixels: Tensor, *memories: Tensor) -> list[Tensor]:
        """Return the features, each head's output, and the new memories."""
        inputs = {name: value.numpy() for name, value in zip(self._input_names, [pixels, *memories], strict=True)}
        return [torch.from_numpy(output) for output in self._session.run(None, inputs)]

    @torch.no_grad()
    def _difference_from(self, model: MultiHeadModel) -> float:
        """Return the largest relative error, on other batch sizes than the traced one, with memories passed on."""
        memories = model.initial_memories()
        differences = []
        for batch_size in CHECKED_BATCH_SIZES:
            inputs = [random_pixels(model, batch_size), *memories]
            torch_outputs = model(*inputs)
            for expected, actual in zip(torch_outputs, self(*inputs), strict=True):
                scale = max(float(expected.abs().max()), 1e-6)
                differences.append(float((expected - actual).abs().max()) / scale)
            memories = list(torch_outputs[1 + len(model.heads) :])
        return float(np.max(differences))


def require_onnx() -> None:
    """Raise LemonError if the packages that convert to ONNX and run it are not installed."""
    if not all(map(importlib.util.find_spec, ["onnxscript", "onnxruntime"])):
        raise LemonError("exporting needs lemonkit's `onnx` extra: pip install onnx onnxscript onnxruntime")


def input_and_output_names(model: MultiHeadModel) -> tuple[list[str], list[str]]:
    """Return the names that a model's inputs and its outputs have in ONNX."""
    temporal_heads = [name for name, head in model.heads.items() if head.fps]
    inputs = ["pixels", *(f"{name}.memory" for name in temporal_heads)]
    outputs = ["features", *model.heads, *(f"{name}.next_memory" for name in temporal_heads)]
    return inputs, outputs


def random_pixels(model: MultiHeadModel, batch_size: int) -> Tensor:
    """Return a batch of noise at the model's input size, which is the same in every call."""
    size = model.encoder.size
    generator = torch.Generator().manual_seed(batch_size)
    return torch.randint(256, (batch_size, 3, size, size), generator=generator, dtype=torch.uint8)


def _convert(model: MultiHeadModel, path: Path) -> None:
    """Trace the model for any batch size, convert it, and write it."""
    inputs, outputs = input_and_output_names(model)
    pixels = random_pixels(model, TRACED_BATCH_SIZE)
    shapes = torch.export.ShapesCollection()
    shapes[pixels] = {0: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            traced = torch.export.export(model, (pixels, *model.initial_memories()), dynamic_shapes=shapes)
            program = torch.onnx.export(traced, input_names=inputs, output_names=outputs, verbose=False)
        except Exception as error:  # the tracer and the converter raise many types
            raise LemonError(f"{model.backbone_name} cannot be exported: {first_line(error)}") from error
        assert program
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with the user's paths
        program.save(path)
