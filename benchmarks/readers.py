"""Each video reader at its fastest known settings. All decode to RGB frames of one size, and return their number.

`times` are those of the frames to read, or None for every frame. A peer that can either seek or decode straight on has
an option `seek`, and its faster way counts. Each library is imported on use, as each loads a different FFmpeg.
"""

import subprocess
from collections.abc import Callable, Sequence

import numpy as np

WIDTH = 448
HEIGHT = 252
FRAME_BYTES = WIDTH * HEIGHT * 3
FPS = 25
BATCH_SIZE = 64  # keeps the peers' batches in cache

Times = Sequence[float] | None


def torchcodec(path: str, times: Times, threads: int) -> int:
    """Read frames with torchcodec."""
    import torch
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    torch.set_num_threads(threads)
    decoder = VideoDecoder(
        path,
        num_ffmpeg_threads=threads,
        seek_mode="approximate",
        dimension_order="NHWC",
        transforms=[Resize((HEIGHT, WIDTH))],
    )
    return sum(len(decoder.get_frames_at(batch).data) for batch in _index_batches(times, len(decoder)))


def decord(path: str, times: Times, threads: int) -> int:
    """Read frames with decord."""
    from decord import VideoReader

    reader = VideoReader(path, width=WIDTH, height=HEIGHT, num_threads=threads)
    return sum(len(reader.get_batch(batch).asnumpy()) for batch in _index_batches(times, len(reader)))


def pyav(path: str, times: Times, threads: int, seek: bool = False) -> int:
    """Read frames with PyAV."""
    import av

    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        stream.thread_count = threads
        frames = container.decode(stream)
        count = 0
        for index in _frame_indices(times, stream.frames):
            if seek:
                container.seek(int(index / FPS / stream.time_base), stream=stream)
                frames = container.decode(stream)
            frame = next(frame for frame in frames if frame.time * FPS > index - 0.5)
            frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")
            count += 1
        return count


def opencv(path: str, times: Times, threads: int, seek: bool = False) -> int:
    """Read frames with OpenCV."""
    import cv2

    cv2.setNumThreads(threads)
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
    position = 0
    count = 0
    for index in _frame_indices(times, int(capture.get(cv2.CAP_PROP_FRAME_COUNT))):
        if seek:
            capture.set(cv2.CAP_PROP_POS_FRAMES, index)
        else:
            for _ in range(index - position):
                capture.grab()
        position = index + 1
        cv2.cvtColor(cv2.resize(capture.read()[1], (WIDTH, HEIGHT)), cv2.COLOR_BGR2RGB)
        count += 1
    return count


def ffmpeg(path: str, times: Times, threads: int, seek: bool = False) -> int:
    """Read frames from the ffmpeg command's pipe. Seeking takes one process for each frame."""

    def read(input_options: Sequence[str] = (), filters: Sequence[str] = (), output_options: Sequence[str] = ()) -> int:
        filter_graph = ",".join([*filters, f"scale={WIDTH}:{HEIGHT}:flags=bilinear"])
        command = ["ffmpeg", "-v", "error", "-threads", str(threads), "-filter_threads", str(threads), *input_options]
        command += ["-i", path, "-vf", filter_graph, "-fps_mode", "passthrough"]
        command += [*output_options, "-threads", "1", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
        count = 0
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            while process.stdout.read(FRAME_BYTES):
                count += 1
        return count

    if times is None:
        return read()
    if seek:
        starts = [f"{index / FPS:.3f}" for index in _indices_at(times)]
        return sum(read(input_options=["-ss", start], output_options=["-frames:v", "1"]) for start in starts)
    stride = round(times[1] * FPS)
    return read(filters=[f"select=not(mod(n\\,{stride}))"])


def lemon_sample(path: str, fps: float, tolerance: float, threads: int) -> int:
    """Read frames at a steady rate with lemon_core."""
    import lemon_core as lc

    return sum(1 for _ in lc.sample_frames(path, fps, (WIDTH, HEIGHT), tolerance, threads))


def lemon_storyboard(path: str, threads: int) -> int:
    """Read a 4 x 4 storyboard with lemon_core."""
    import lemon_core as lc

    return lc.storyboard(path, size=(4 * WIDTH, 4 * HEIGHT), threads=threads).size // FRAME_BYTES


def _indices_at(times: Sequence[float]) -> list[int]:
    """Return the index of the frame that shows at each time."""
    indices: list[int] = (np.array(times) * FPS + 1e-6).astype(int).tolist()
    return indices


def _frame_indices(times: Times, frame_count: int) -> list[int]:
    """Return the indices of the frames to read from a video of `frame_count` frames."""
    if times is None:
        return list(range(frame_count))
    return _indices_at(times)


def _index_batches(times: Times, frame_count: int) -> list[list[int]]:
    """Return the indices of the frames to read, in batches."""
    indices = _frame_indices(times, frame_count)
    return [indices[start : start + BATCH_SIZE] for start in range(0, len(indices), BATCH_SIZE)]


PEERS: dict[str, Callable[..., int]] = {
    "torchcodec": torchcodec,
    "decord": decord,
    "PyAV": pyav,
    "OpenCV": opencv,
    "ffmpeg": ffmpeg,
}
PEERS_WITH_SEEK_OPTION = ("PyAV", "OpenCV", "ffmpeg")
