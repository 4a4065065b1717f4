"""Each reader at its fastest known settings. All give RGB frames of one size, and return how many they gave.

`times` are the wanted times, or None for every frame. A peer that can either seek or read on has a
variant for each, and the faster one counts.
"""

import subprocess
from collections.abc import Callable, Sequence

import numpy as np

WIDTH, HEIGHT, FPS = 448, 252, 25
Times = Sequence[float] | None
CHUNK = 64  # frames asked for at once, which keeps the peers' batches in cache


def torchcodec(path: str, times: Times, threads: int) -> int:
    import torch
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    torch.set_num_threads(threads)
    settings = {"seek_mode": "approximate", "dimension_order": "NHWC", "transforms": [Resize((HEIGHT, WIDTH))]}
    decoder = VideoDecoder(path, num_ffmpeg_threads=threads, **settings)
    return sum(len(decoder.get_frames_at(chunk).data) for chunk in _chunks(times, len(decoder)))


def decord(path: str, times: Times, threads: int) -> int:
    from decord import VideoReader

    reader = VideoReader(path, width=WIDTH, height=HEIGHT, num_threads=threads)
    return sum(len(reader.get_batch(chunk).asnumpy()) for chunk in _chunks(times, len(reader)))


def pyav(path: str, times: Times, threads: int, seek: bool = False) -> int:
    import av

    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type, stream.thread_count = "AUTO", threads
        frames, count = container.decode(stream), 0
        for number in _numbers(times, stream.frames):
            if seek:
                container.seek(int(number / FPS / stream.time_base), stream=stream)
                frames = container.decode(stream)
            frame = next(frame for frame in frames if frame.time * FPS > number - 0.5)
            count += frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24") is not None
        return count


def opencv(path: str, times: Times, threads: int, seek: bool = False) -> int:
    import cv2

    cv2.setNumThreads(threads)
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
    position = count = 0
    for number in _numbers(times, int(capture.get(cv2.CAP_PROP_FRAME_COUNT))):
        if seek:
            capture.set(cv2.CAP_PROP_POS_FRAMES, number)
        else:
            for _ in range(number - position):
                capture.grab()
        position = number + 1
        count += cv2.cvtColor(cv2.resize(capture.read()[1], (WIDTH, HEIGHT)), cv2.COLOR_BGR2RGB) is not None
    return count


def ffmpeg(path: str, times: Times, threads: int, seek: bool = False) -> int:
    def read(before: list[str], select: str, after: list[str]) -> int:
        command = ["ffmpeg", "-v", "error", "-threads", str(threads), "-filter_threads", str(threads), *before]
        command += ["-i", path, "-vf", f"{select}scale={WIDTH}:{HEIGHT}:flags=bilinear", "-vsync", "passthrough"]
        command += [*after, "-threads", "1", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            return sum(1 for _ in iter(lambda: process.stdout.read(WIDTH * HEIGHT * 3), b""))

    if times is None:
        return read([], "", [])
    if seek:
        return sum(read(["-ss", f"{number / FPS:.3f}"], "", ["-frames:v", "1"]) for number in _numbers(times, 0))
    return read([], f"select=not(mod(n\\,{round(times[1] * FPS)})),", [])


def _numbers(times: Times, frames: int) -> list[int]:
    return list(range(frames)) if times is None else (np.array(times) * FPS + 1e-6).astype(int).tolist()


def _chunks(times: Times, frames: int) -> list[list[int]]:
    numbers = _numbers(times, frames)
    return [numbers[start : start + CHUNK] for start in range(0, len(numbers), CHUNK)]


def lemon_sample(path: str, fps: float, tolerance: float, threads: int) -> int:
    import lemon_core as lc

    return sum(1 for _ in lc.sample_frames(path, fps, (WIDTH, HEIGHT), tolerance, threads))


def lemon_storyboard(path: str, threads: int) -> int:
    import lemon_core as lc

    return lc.storyboard(path, size=(4 * WIDTH, 4 * HEIGHT), threads=threads).size // (WIDTH * HEIGHT * 3)


PEERS: dict[str, Callable[..., int]] = {
    "torchcodec": torchcodec,
    "decord": decord,
    "PyAV": pyav,
    "OpenCV": opencv,
    "ffmpeg": ffmpeg,
}
CAN_CHOOSE_TO_SEEK = ("PyAV", "OpenCV", "ffmpeg")
