"""Runs a backbone and its trained heads on new footage, and exports them."""

from lemonkit.prediction.onnx_export import export_onnx
from lemonkit.prediction.running import Embedded, Predicted, embed, predict

__all__ = ["Embedded", "Predicted", "embed", "export_onnx", "predict"]
