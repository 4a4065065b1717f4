"""Trains the network with which the `inset` filter finds insets of any shape, and replaces the shipped weights.

    python tools/train_insets.py DATA

DATA is the folder that docs/insets.md describes.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, max_pool2d

from inset_examples import InsetExamples
from lemonkit._nn.devices import fast_precision
from lemonkit._nn.downloads import create_pretrained_timm_model
from lemonkit.builtin.filters.deidentify.inset_network import CELL_SIZE, WEIGHTS_FILE, InsetNet
from lemonkit.builtin.filters.mobilenet import NETWORK

STEPS = 12_000
BATCH_SIZE = 12
LEARNING_RATE = 3e-3
ENCODER_LEARNING_RATE = 4e-4  # there are few faces to learn from, so it should keep what it knows
WEIGHT_DECAY = 0.05
INSET_WEIGHT = 3  # of an inset's cells against the others
INPUT_SIZES = [(320, 192), (288, 224), (256, 256)]


def train(examples: InsetExamples, steps: int, start: Path | None, rate: float) -> InsetNet:
    """Train a network from MobileNet's ImageNet weights, or from those at `start`, on new examples in each step."""
    network = InsetNet(create_pretrained_timm_model(NETWORK)).to(memory_format=torch.channels_last)
    if start:
        network.load_state_dict(load_file(start))
    decoder = [weight for name, weight in network.named_parameters() if not name.startswith("encoder.")]
    groups = [{"params": network.encoder.parameters()}, {"params": decoder}]
    optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    rates = [rate * ENCODER_LEARNING_RATE, rate * LEARNING_RATE]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps, pct_start=0.05)
    losses = []
    for step in range(1, steps + 1):
        batch = [examples.make(INPUT_SIZES[step % len(INPUT_SIZES)]) for _ in range(BATCH_SIZE)]
        labels = avg_pool2d(torch.from_numpy(np.stack([example.covered for example in batch])), CELL_SIZE)
        with fast_precision("cpu"):
            logits = network(torch.from_numpy(np.stack([example.pixels for example in batch]))).float()
        loss = binary_cross_entropy_with_logits(logits, labels, pos_weight=torch.tensor(INSET_WEIGHT))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

        is_near_inset = max_pool2d(labels, 5, stride=1, padding=2) > 0
        false_alarms = logits.detach().sigmoid().masked_fill(is_near_inset, 0).amax(dim=(1, 2))
        for example, false_alarm in zip(batch, false_alarms.tolist(), strict=True):
            examples.note_false_alarm(example, false_alarm)
        losses.append(loss.item())
        if step % 500 == 0:
            print(f"step {step}: loss {np.mean(losses[-500:]):.4f}, {time.process_time():.0f} core-s", flush=True)
    return network


def main() -> None:
    """Train the network, and write its weights."""
    parser = argparse.ArgumentParser(description="Train the inset network, and replace the shipped weights.")
    parser.add_argument("data", type=Path, help="the folder that docs/insets.md describes")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--rate", type=float, default=1, help="a factor on the learning rates")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)  # the images are too small to share out
    torch.manual_seed(0)
    network = train(
        InsetExamples(arguments.data, np.random.default_rng(0)), arguments.steps, arguments.start, arguments.rate
    )
    save_file({name: tensor.half().contiguous() for name, tensor in network.state_dict().items()}, WEIGHTS_FILE)


if __name__ == "__main__":
    main()
