"""Installs lemonkit in each way that docs/installing.md gives, outside the clone, and runs the main job there.

python scripts/check_installs.py [wheel] [sdist] [git] [no-video]

It needs the test footage, and `make wheel` first. The git URL has only what is committed.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ["LEMON_TEST_DATA"]).resolve()
CLIP = DATA / "videos/endoscopic/hysterectomy_a.mp4"
LIBRARIES = ["torch", "cv2", "faiss", "av", "lemon_core"]
USE_THEM_ALL = f"""
import numpy as np
rows = np.random.default_rng(0).random((2000, 16), np.float32)
assert torch.allclose(torch.ones(300, 300) @ torch.ones(300, 300), torch.tensor(300.0))
assert (faiss.knn(rows, rows, 1)[1][:, 0] == np.arange(2000)).all()
assert len(set(lemon_core.kmeans(rows, 8).labels)) == 8
ours = next(lemon_core.sample_frames({str(CLIP)!r})).pixels
theirs = [next(av.open({str(CLIP)!r}).decode(video=0)).to_ndarray(format="rgb24")]
theirs += [cv2.VideoCapture({str(CLIP)!r}).read()[1][..., ::-1]]
assert all(cv2.absdiff(ours, other.copy()).mean() < 6 for other in theirs)
"""
NONE_OF_THE_SYSTEMS_FFMPEG = f"""
import re, sys, lemon_core
lemon_core.storyboard({str(CLIP)!r})
loaded = set(re.findall(r"/\\S*/lib(?:av|sw)[a-z]+[-.]\\S*", open("/proc/self/maps").read()))
assert len(loaded) >= 4 and all(path.startswith(sys.prefix) for path in loaded), loaded
"""


class Environment:
    def __init__(self, folder: Path, *requirements: str | Path) -> None:
        self.folder, self.python, self.lemon = folder, folder / "env/bin/python", folder / "env/bin/lemon"
        self.run("uv", "venv", "--quiet", "--python", Path(sys.executable).resolve(), "env")
        self.run(
            "uv", "pip", "install", "--quiet", "--python", self.python, "--refresh-package=lemonkit", *requirements
        )

    def run(self, *command: str | Path) -> None:
        outside = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYO3", "VIRT"))}
        print("+", " ".join(map(str, command)).partition("\n")[0], flush=True)
        subprocess.run(command, check=True, cwd=self.folder, env=outside, stdout=subprocess.DEVNULL)

    def main_job(self, source: Path = CLIP, *options: str | Path, prefix: tuple[str, ...] = ()) -> None:
        self.run(*prefix, self.lemon, "run", source, "-o", "out", "--steps=2", "--batch-size=4", *options)
        self.run(self.lemon, "plugins", "new", "mine")
        assert all((self.folder / name).exists() for name in ("out/report.html", "lemonkit-mine/tests/test_parts.py"))


def wheel(folder: Path) -> None:
    built = max(ROOT.glob("dist/*.whl"), key=lambda file: file.stat().st_mtime)
    environment = Environment(folder, built, "av")
    environment.run(environment.python, "-c", NONE_OF_THE_SYSTEMS_FFMPEG)
    environment.run(environment.lemon, "plugins", "check", "dinov2-small")  # fills the cache
    environment.main_job(prefix=("unshare", "--map-root-user", "--net"))
    scripts = [f"import {', '.join(order)}{USE_THEM_ALL}" for order in itertools.permutations(LIBRARIES)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(lambda script: environment.run(environment.python, "-c", script), scripts))


def sdist(folder: Path) -> None:
    subprocess.run(["maturin", "sdist", "--out", folder], check=True, cwd=ROOT)
    Environment(folder, *folder.glob("*.tar.gz")).main_job()


def git(folder: Path) -> None:
    Environment(folder, f"git+{ROOT.as_uri()}").main_job()


def no_video(folder: Path) -> None:
    environment = Environment(folder, ROOT, "--config-settings=build-args=--no-default-features")
    environment.run(environment.python, "-c", "import lemon_core; assert not lemon_core.HAS_VIDEO")
    for number, image in enumerate(sorted(DATA.glob("frames/inside/web/*"))[:12]):
        (labelled := folder / f"images/{number % 2}/case-{number // 2}").mkdir(parents=True)
        (labelled / image.name).symlink_to(image)
    environment.main_job(folder / "images", "--benchmark=folder", "--data=images")


if __name__ == "__main__":
    ways = {"wheel": wheel, "sdist": sdist, "git": git, "no-video": no_video}
    for way in sys.argv[1:] or ways:
        with tempfile.TemporaryDirectory() as scratch:
            ways[way](Path(scratch))
        print(f"{way}: passed", flush=True)
