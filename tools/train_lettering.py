"""Trains the network with which the `text` filter finds lettering, and replaces the shipped weights.

    python tools/train_lettering.py DATA --checkpoint FILE

DATA is the folder that docs/lettering.md describes, which also lists the fonts. A stopped training goes on from FILE.
"""

import argparse
import random
import time
from collections import deque
from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lemonkit._nn.devices import fast_precision
from lemonkit.builtin.filters.deidentify.lettering import WEIGHTS_FILE, LetteringNet, with_detail_channel
from lemonkit.builtin.filters.deidentify.text import CELL_SIZE
from lettering_backgrounds import Backgrounds, Crop, Place
from lettering_examples import CELLS, make_example
from lettering_lines import draw_lines

STEPS = 62_000
WARM_UP_STEPS = 200
DECAY_SHARE = 0.5  # of the steps, in which the learning rate falls to zero
STEPS_PER_CHECKPOINT = 1000
BATCH_SIZE = 20
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.05
LINE_COUNT = 30_000
LINE_WEIGHT = 2  # of a line's cells against the background's
HARD_SHARE = 0.35  # of the crops, which show a place that the network took for text
HARD_PLACE_COUNT = 4000
MIN_HARD_LOGIT = -0.5


class Optimiser:
    """Muon for the inner convolutions, which it trains in fewer steps, and AdamW for all else."""

    def __init__(self, network: LetteringNet) -> None:
        _, *self._kernels, _ = (weight for weight in network.parameters() if weight.dim() == 4)
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [weight for weight in network.parameters() if not any(weight is kernel for kernel in self._kernels)]
        self.parts = [
            torch.optim.Muon(self._matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=0, fused=True),
        ]

    def step(self, learning_rate: float) -> None:
        """Update the weights from their gradients."""
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()


def _as_matrix(kernel: Tensor) -> Tensor:
    """Return a view of a channels-last kernel, with a row for each output channel."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


class Training:
    """The network, its optimiser and the mined hard negatives."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        self.network = LetteringNet().to(memory_format=torch.channels_last)
        torch.nn.init.constant_(self.network.head.bias, -2)
        self.optimiser = Optimiser(self.network)
        self.hard_places: deque[Place] = deque(maxlen=HARD_PLACE_COUNT)
        self.step = 0

    def save(self, checkpoint: Path) -> None:
        """Write all that is needed to go on."""
        state = {
            "network": self.network.state_dict(),
            "optimisers": [part.state_dict() for part in self.optimiser.parts],
            "hard_places": [astuple(place) for place in self.hard_places],
            "step": self.step,
        }
        unfinished = checkpoint.with_suffix(".unfinished")
        torch.save(state, unfinished)
        unfinished.replace(checkpoint)

    def load(self, checkpoint: Path) -> None:
        """Go on from what `save` wrote."""
        state = torch.load(checkpoint, weights_only=True)
        self.network.load_state_dict(state["network"])
        for part, part_state in zip(self.optimiser.parts, state["optimisers"], strict=True):
            part.load_state_dict(part_state)
        self.hard_places.extend(Place(*fields) for fields in state["hard_places"])
        self.step = state["step"]

    def run(self, backgrounds: Backgrounds, steps: int, checkpoint: Path) -> None:
        """Train on new examples in each step."""
        rng = random.Random(self.step)
        lines = draw_lines(LINE_COUNT, rng)
        losses = []
        while self.step < steps:
            crops = [backgrounds.crop(self._next_place(backgrounds, rng), rng) for _ in range(BATCH_SIZE)]
            examples = [make_example(crop.pixels, lines, rng) for crop in crops]
            pixels = torch.from_numpy(np.stack([with_detail_channel(example.pixels) for example in examples]))
            labels = torch.from_numpy(np.stack([example.labels for example in examples]))
            weights = torch.from_numpy(np.stack([example.weights for example in examples]))
            with fast_precision("cpu"):
                logits = self.network(pixels).float()
            loss = binary_cross_entropy_with_logits(logits, labels, weights * (1 + (LINE_WEIGHT - 1) * labels))
            self.network.zero_grad()
            loss.backward()
            self.step += 1
            self.optimiser.step(_learning_rate(self.step, steps))
            self._mine(crops, logits.detach(), is_near_text=(labels > 0) | (weights == 0))

            losses.append(loss.item())
            if self.step % STEPS_PER_CHECKPOINT == 0:
                print(f"step {self.step}: loss {np.mean(losses):.4f}, {time.process_time():.0f} core-s", flush=True)
                losses.clear()
                self.save(checkpoint)

    def _next_place(self, backgrounds: Backgrounds, rng: random.Random) -> Place:
        if len(self.hard_places) > BATCH_SIZE and rng.random() < HARD_SHARE:
            return rng.choice(self.hard_places)
        return backgrounds.random_place(rng)

    def _mine(self, crops: list[Crop], logits: Tensor, is_near_text: Tensor) -> None:
        """Remember each crop's worst false positive, unless it adjoins a line."""
        for crop, crop_logits, is_near in zip(crops, logits.numpy(), is_near_text.numpy(), strict=True):
            is_far = cv2.dilate(is_near.view(np.uint8), np.ones((9, 9), np.uint8)) == 0
            row, column = divmod(int(np.where(is_far, crop_logits, -np.inf).argmax()), CELLS)
            if is_far[row, column] and crop_logits[row, column] > MIN_HARD_LOGIT:
                self.hard_places.append(crop.place_of(CELL_SIZE * (column + 0.5), CELL_SIZE * (row + 0.5)))


def _learning_rate(step: int, steps: int) -> float:
    return LEARNING_RATE * min(step / WARM_UP_STEPS, 1, (1 - step / steps) / DECAY_SHARE)


def main() -> None:
    """Train the network, and write its weights."""
    parser = argparse.ArgumentParser(description="Train the lettering network, and replace the shipped weights.")
    parser.add_argument("data", type=Path, help="the folder that docs/lettering.md describes")
    parser.add_argument("--checkpoint", type=Path, required=True, help="the file in which to keep the training's state")
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)  # the crops are too small to share out
    training = Training()
    if arguments.checkpoint.exists():
        training.load(arguments.checkpoint)
    training.run(Backgrounds(arguments.data), arguments.steps, arguments.checkpoint)
    save_file({name: tensor.contiguous() for name, tensor in training.network.state_dict().items()}, WEIGHTS_FILE)


if __name__ == "__main__":
    main()
