"""`lemon run` on the test videos and on ten times as much, and killed at random moments.

python benchmarks/stress.py sizes [OPTIONS OF lemon run]
python benchmarks/stress.py kills
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import INPUTS, print_header, print_row, real_data
from usage import LEMON, usage_of

X264 = "-c:v libx264 -preset ultrafast -crf 24"
# Each has its own view of the picture, so that the copies are not all near-duplicates.
ENCODINGS = [
    ("mp4", 30, 1.0, "null", f"{X264} -g 60"),
    ("mkv", 10, 0.75, "hflip", X264),
    ("mov", 12, 0.5, "vflip", f"{X264} -bf 2"),
    ("ts", 15, 0.6, "hflip,vflip", X264),
    ("avi", 8, 0.8, "hue=h=12", "-c:v mpeg4 -q:v 4"),
    ("mpg", 25, 0.5, "hflip,hue=h=-12", "-c:v mpeg2video -q:v 4"),
    ("wmv", 6, 0.7, "eq=gamma=1.3", "-c:v wmv2 -q:v 4"),
    ("webm", 5, 0.5, "eq=gamma=0.8", "-c:v libvpx -deadline realtime -cpu-used 16 -b:v 600k"),
    ("avi", 2, 1.0, "crop=iw*0.8:ih*0.8", "-c:v mjpeg -q:v 4"),
    ("m4v", 7.5, 0.9, "transpose", X264),
]
KILLS = 20
KILLED_ON = ("hysterectomy_b-2", "polyp_mpeg1-4")
SHORT_TRAINING = (
    "--backbone random:test_convnext --steps 40 --batch-size 4 --set backbone.random.size=48"
    " --set pretrain.checkpoint_minutes=0.01 --set augmentation.multicrop.global_size=48"
)


def archive() -> Path:
    """Every eleventh file is damaged, by turns with a hole, a cut or nothing but noise."""
    if not (folder := INPUTS / "archive").exists():
        (unfinished := INPUTS / "archive.partial").mkdir(parents=True, exist_ok=True)
        for video in sorted(real_data().glob("videos/*/*")):
            command = ["ffmpeg", "-v", "fatal", "-y", "-i", video]
            for number, (suffix, fps, scale, view, codec) in enumerate(ENCODINGS):
                filters = f"fps={fps},scale=2*trunc(iw*sar*{scale}/2):2*trunc(ih*{scale}/2),setsar=1,{view}"
                command += ["-an", "-vf", filters, *codec.split(), unfinished / f"{video.stem}-{number}.{suffix}"]
            subprocess.run(command, check=True)
        for turn, file in enumerate(sorted(unfinished.iterdir())[5::11]):
            content, third = file.read_bytes(), file.stat().st_size // 3
            hole = content[:third] + bytes(third // 4) + content[third + third // 4 :]
            file.write_bytes([hole, content[: 2 * third], random.Random(turn).randbytes(third)][turn % 3])
        unfinished.rename(folder)
    return folder


def sizes(options: list[str], scratch: Path) -> None:
    inputs = {"ten times": archive(), "normal": real_data() / "videos"}
    print_header("Footage", "Files", "Set aside", "Sampled", "Selected", "Minutes", "CPU minutes", "Peak memory, GB")
    for name, videos in inputs.items():
        with (scratch / "results.json").open("w") as results:
            usage = usage_of(["run", videos, "-o", scratch / name, "--json", *options], stdout=results)
        data = json.loads((scratch / "results.json").read_text())["dataset"]
        counts = len(data["files"]), sum(bool(file["error"]) for file in data["files"]), data["sampled"]
        minutes = f"{usage.seconds / 60:.1f}", f"{usage.cpu_seconds / 60:.1f}"
        print_row([name, *counts, data["selected"], *minutes, f"{usage.peak_bytes / 1e9:.2f}"])


def kills(scratch: Path, trials: range = range(KILLS)) -> None:
    """Each trial starts from nothing. Its moment is drawn from one twentieth of a whole run, after the imports."""
    videos = [file for file in sorted(archive().iterdir()) if file.stem in KILLED_ON]

    def command(name: str) -> list[str | Path]:
        return [*LEMON, "run", *videos, "-o", scratch / name, *SHORT_TRAINING.split()]

    def started(name: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(command(name), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None and not (scratch / name).exists():
            time.sleep(0.01)
        return process

    def contents(name: str, part: str) -> dict[Path, bytes]:
        files = (file for file in (scratch / name / part).rglob("*") if file.is_file() and file.parent.name != "runs")
        return {file.relative_to(scratch / name): file.read_bytes() for file in files}

    whole, start = started("whole"), time.monotonic()
    assert whole.wait() == 0
    length, chance = time.monotonic() - start, random.Random(0)
    print_header("Killed at, s", "While", "Same data set", "Same weights")
    for trial in trials:
        for attempt in itertools.count():
            name, moment = f"{trial}-{attempt}", (trial + chance.random()) / KILLS * length
            process, start = started(name), time.monotonic()
            try:
                assert process.wait(moment) == 0
                length = time.monotonic() - start  # it ended first, so the machine has become faster
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                break
        marks = {"training": "training", "backbone": "evaluating", "report.html": "ending"}
        stage = ["curating", *(stage for mark, stage in marks.items() if (scratch / name / mark).exists())][-1]
        subprocess.run(command(name), capture_output=True, check=True)
        same = [contents(name, part) == contents("whole", part) for part in ("dataset", "last")]
        print_row([f"{moment:.1f}", stage, *same])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "kills":
            kills(Path(scratch))
        else:
            sizes(sys.argv[2:], Path(scratch))
