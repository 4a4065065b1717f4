"""Measures how many frames a second `lemon predict` takes from a video to its finished files.

python benchmarks/realtime.py BACKBONE HEAD...    each HEAD is the folder of a head that was trained on BACKBONE
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import lemonkit
from common import THREADS, print_header, print_row, real_data

VIDEO = "videos/endoscopic/cholec18.mp4"  # 32 s of 854 x 480, all inside the body
FPS = 25
REPEATS = 3


def main() -> None:
    """Print the rate and the latency of each run, with the overlay and the out-of-body check, in both runtimes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone")
    parser.add_argument("heads", nargs="+", type=Path, metavar="HEAD")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    recipe = lemonkit.load_recipe(device="cpu")
    video = real_data() / VIDEO

    print_header("Runtime", "Frames a second", "Median latency, ms", "95th percentile", "Frames skipped as outside")
    for _ in range(REPEATS):
        for runtime, onnx in ("PyTorch", False), ("ONNX Runtime", True):
            with TemporaryDirectory() as folder:
                output = Path(folder, "predicted")
                result = lemonkit.predict(
                    arguments.backbone, video, arguments.heads, output, recipe, fps=FPS, onnx=onnx
                )
            figures = result.frames_per_second, result.median_latency, result.latency_95th
            print_row([runtime, *(f"{figure:.1f}" for figure in figures), result.outside])


if __name__ == "__main__":
    main()
