"""What further heads add to a frame's time in `lemon predict`. The two models take each frame in turn.

python benchmarks/prediction.py DIR    DIR is the output of `lemon evaluate dinov2-small` on cholect50-challenge-val
"""

import statistics
import sys
import time
from pathlib import Path

import torch

import lemon_core as lc
import lemonkit
from common import print_header, print_row, real_data
from lemonkit.prediction.model import load_model


@torch.inference_mode()
def main(evaluated: Path) -> None:
    heads = [evaluated / f"heads/cholect50-challenge-val/{task}-linear" for task in ("phase", "tool", "verb")]
    seconds = {load_model("dinov2-small", heads[:count], lemonkit.load_recipe()): [] for count in (1, 3)}
    for number, frame in enumerate(lc.frames_at(real_data() / "videos/endoscopic/cholec01_part1.mp4", range(120))):
        for model, own in list(seconds.items())[:: 1 if number % 2 else -1]:
            start = time.perf_counter()
            for output in model(model.encoder.pixels([frame.pixels])):
                output.cpu()
            own.append(time.perf_counter() - start)
    one, three = (1000 * statistics.median(own) for own in seconds.values())
    print_header("One linear head, ms a frame", "Three", "Added")
    print_row([f"{one:.1f}", f"{three:.1f}", f"{three / one - 1:+.1%}"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
