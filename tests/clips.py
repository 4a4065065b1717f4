"""Synthetic clips that carry each frame's number in its pixels, made with the ffmpeg command."""

import subprocess

import numpy as np

WIDTH = 160
HEIGHT = 96
BITS = 10
X264 = "-c:v libx264 -pix_fmt yuv420p"
X265 = "-c:v libx265 -pix_fmt yuv420p -x265-params log-level=none:keyint=24"
ENCODINGS = {
    "h264.mp4": f"{X264} -g 30 -bf 3 -x264-params b-adapt=0",
    "h264_open_gop.mp4": f"{X264} -bf 3 -x264-params open-gop=1:keyint=18:b-adapt=0",
    "h264_no_b.mov": f"{X264} -g 15 -bf 0",
    "h264_intra_refresh.mp4": f"{X264} -x264-params intra-refresh=1:keyint=20",
    "h264.mkv": f"{X264} -g 30",
    "h264.ts": f"{X264} -g 30",
    "h264.avi": f"{X264} -g 30 -x264-params b-adapt=0",
    "h264_fragmented.mp4": f"{X264} -x264-params cpu-independent=1 -g 20 -movflags frag_keyframe+empty_moov",
    "h264_late_start.mkv": f"{X264} -g 30 -output_ts_offset 100",
    "hevc.mp4": X265,
    "hevc_layers.mkv": f"{X265}:temporal-layers=1",
    "vp8.webm": "-c:v libvpx -g 30 -b:v 1M",
    "vp9.webm": "-c:v libvpx-vp9 -g 30 -pix_fmt yuv420p -cpu-used 5",
    "av1.mp4": "-c:v libaom-av1 -g 30 -pix_fmt yuv420p -cpu-used 8 -row-mt 1",
    "mpeg2.ts": "-c:v mpeg2video -g 12 -bf 2 -q:v 4",
    "mpeg2.mkv": "-c:v mpeg2video -g 12 -bf 2 -q:v 4",
    "mpeg4.mp4": "-c:v mpeg4 -g 20 -bf 2 -q:v 4",
    "hevc.ts": X265,
    "h264_raw.h264": f"{X264} -g 30",
    "h264_negative_cts.mp4": f"{X264} -g 30 -movflags negative_cts_offsets",
    "h264_intra.mp4": f"{X264} -g 1",
    "mpeg1.mpg": "-c:v mpeg1video -g 12 -bf 2 -q:v 4",
    "mpeg2.vob": "-c:v mpeg2video -g 12 -bf 2 -q:v 4",
    "mpeg2.mxf": "-c:v mpeg2video -g 12 -bf 2 -q:v 4",
    "mpeg4.avi": "-c:v mpeg4 -g 20 -bf 2 -q:v 4",
    "wmv2.wmv": "-c:v wmv2 -g 20 -q:v 4",
    "mjpeg.avi": "-c:v mjpeg -q:v 4",
    "prores.mov": "-c:v prores",
}


def ffmpeg(*arguments, stdin=None):
    """Run the ffmpeg command, and return its output."""
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=stdin, check=True, stdout=subprocess.PIPE).stdout


def encode(path, frames, options="", fps=25):
    """Write an N x H x W x 3 array as a video, and return its path."""
    height, width = frames.shape[1:3]
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    ffmpeg(*source.split(), *options.split(), path, stdin=frames.tobytes())
    return path


def numbered_frames(count, first=0):
    """Return frames in which bars spell the number in binary. A sliding texture makes them depend on each other."""
    texture = np.random.default_rng(0).integers(0, 256, (HEIGHT // 8, WIDTH // 4, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    frames = np.empty((count, HEIGHT, WIDTH, 3), np.uint8)
    for number, frame in enumerate(frames, first):
        bits = (number >> np.arange(BITS)) & 1
        bars = np.where(bits, 208, 48).repeat(WIDTH // BITS)
        frame[: HEIGHT // 2] = bars[:, None]
        frame[HEIGHT // 2 :] = np.roll(texture, number, 1)
    return frames


def numbered(path, options="-pix_fmt yuv420p", count=100, fps=25, first=0):
    """Write a video of numbered frames, and return its path."""
    return encode(path, numbered_frames(count, first), options, fps)


def number_of(pixels):
    """Read the number that a frame's bars spell, at any size."""
    height, width = pixels.shape[:2]
    bar_centres = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    bits = pixels[height // 4, bar_centres, 1] > 128
    return int((bits << np.arange(BITS)).sum())


def reference_frames(path, width=WIDTH, height=HEIGHT, options=""):
    """Return every frame, as the ffmpeg command decodes it."""
    raw = ffmpeg("-i", path, *options.split(), "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)
