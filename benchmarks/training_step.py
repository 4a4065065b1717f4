"""A whole training step, against the same model built from lightly's parts. Views are noise, already on the device.

python benchmarks/training_step.py    ViT-S/14 on a CPU, or ViT-B/14 where there is a GPU
"""

import itertools
import statistics
import time

import torch

import lemonkit
import lightly_models
from common import print_header, print_row
from lemonkit.training.feed import Batch
from lemonkit.training.ranks import Rank
from lemonkit.training.step import Stepper

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
MODEL, BATCH, PROTOTYPES = ("base", 64, 65536) if GPU else ("small", 2, 16384)
WARM_UP, ROUNDS = (3, 15) if GPU else (2, 10)


def compare(objective: str, compiled: bool) -> None:
    architecture = f"vit_{MODEL}_patch14_reg4_dinov2"
    table = {"backbone": f"random:{architecture}", "objective": objective, "batch_size": BATCH, "compile": compiled}
    table |= {"learning_rate": 1e-5, "precision": "bf16" if GPU else "fp32"}
    settings = {"pretrain": table, f"objective.{objective}": {"prototypes": PROTOTYPES, "prototypes_held": 0}}
    plan = lemonkit.load_recipe("base", settings).pretraining()
    ours = Stepper(plan, plan.backbone.load(), 1000, Rank(0, 1, DEVICE))
    theirs = lightly_models.stepper(objective, architecture, PROTOTYPES, DEVICE, compiled)
    sides = [224] * 2 + [98] * 8
    views = [torch.randint(256, (BATCH, 3, side, side), dtype=torch.uint8, device=DEVICE) for side in sides]
    normalised = [ours.learner.student.normalise(view) for view in views]

    steps = [lambda step: ours(step, Batch(views, None)), lambda _: theirs(normalised)]
    seconds: list[list[float]] = [[], []]
    for step, side in itertools.product(range(WARM_UP + ROUNDS), range(2)):
        side = (side + step) % 2  # each goes first in turn
        start = time.perf_counter()
        steps[side](step)  # both read the loss, which waits for the device
        seconds[side].append(time.perf_counter() - start)
    own, other = (statistics.median(each[WARM_UP:]) for each in seconds)
    print_row([objective + ", compiled" * compiled, f"{1000 * own:,.0f}", f"{1000 * other:,.0f}", f"{other / own:.2f}"])


if __name__ == "__main__":
    print_header(f"ViT-{MODEL}, batch {BATCH}, {DEVICE}", "lemonkit, ms", "lightly, ms", "Ratio")
    for compiled, objective in itertools.product([False, True][: 1 + GPU], ["dino", "dinov2"]):
        compare(objective, compiled)
