"""Runs a backbone and its trained heads on new footage, and exports them to ONNX."""

from lemonkit.prediction.inference import Embedded, Predicted, embed, predict
from lemonkit.prediction.latency import describe_hardware, measure_latency
from lemonkit.prediction.onnx_export import Exported, export_onnx

__all__ = [
    "Embedded",
    "Exported",
    "Predicted",
    "describe_hardware",
    "embed",
    "export_onnx",
    "measure_latency",
    "predict",
]
