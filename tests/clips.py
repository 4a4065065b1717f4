"""Synthetic clips that carry each frame's number in its pixels, made with the ffmpeg command."""

import subprocess

import numpy as np

WIDTH, HEIGHT, BITS = 160, 96, 10


def ffmpeg(*arguments, stdin=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=stdin, check=True, stdout=subprocess.PIPE).stdout


def encode(path, frames, options="", fps=25):
    height, width = frames.shape[1:3]
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    ffmpeg(*source.split(), *options.split(), path, stdin=frames.tobytes())
    return path


def numbered(path, options="-pix_fmt yuv420p", count=100, fps=25, first=0):
    """Bars spell the number in binary. A sliding texture below makes frames depend on each other."""
    texture = np.random.default_rng(0).integers(0, 256, (HEIGHT // 8, WIDTH // 4, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    frames = np.empty((count, HEIGHT, WIDTH, 3), np.uint8)
    for number, frame in enumerate(frames, first):
        frame[: HEIGHT // 2] = ((number >> np.arange(BITS)) & 1).repeat(WIDTH // BITS)[:, None] * 160 + 48
        frame[HEIGHT // 2 :] = np.roll(texture, number, 1)
    return encode(path, frames, options, fps)


def number_of(pixels):
    height, width = pixels.shape[:2]
    bars = pixels[height // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1]
    return int(((bars > 128) << np.arange(BITS)).sum())


def reference_frames(path, width=WIDTH, height=HEIGHT, options=""):
    """Every frame, as the ffmpeg command decodes it."""
    raw = ffmpeg("-i", path, *options.split(), "-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)
