"""Installs lemonkit in each way that docs/installing.md gives, outside the clone, and runs `lemon run` there.

python scripts/check_installs.py [wheel] [sdist] [git] [no-video]

It needs the test footage, and `make wheel` first. The git URL has only what is committed, so commit first.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_wheel import check_complete

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ["LEMON_TEST_DATA"]).resolve()
CLIP = DATA / "videos/endoscopic/hysterectomy_a.mp4"
# Variables that start with these would lead an environment back to the clone.
HIDDEN_VARIABLES = ("PYTHON", "PYO3", "VIRT")
WITHOUT_NETWORK = ("unshare", "--map-root-user", "--net")
# Each bundles FFmpeg or OpenMP, so the order in which they are imported could matter.
NATIVE_LIBRARIES = ["torch", "cv2", "faiss", "av", "lemon_core"]

USE_EACH_LIBRARY = f"""
import numpy as np
rows = np.random.default_rng(0).random((2000, 16), np.float32)
assert torch.allclose(torch.ones(300, 300) @ torch.ones(300, 300), torch.tensor(300.0))
assert (faiss.knn(rows, rows, 1)[1][:, 0] == np.arange(2000)).all()
assert len(set(lemon_core.kmeans(rows, 8).labels)) == 8
ours = next(lemon_core.sample_frames({str(CLIP)!r})).pixels
from_av = next(av.open({str(CLIP)!r}).decode(video=0)).to_ndarray(format="rgb24")
from_cv2 = cv2.VideoCapture({str(CLIP)!r}).read()[1][..., ::-1]
assert cv2.absdiff(ours, from_av.copy()).mean() < 6
assert cv2.absdiff(ours, from_cv2.copy()).mean() < 6
"""
ASSERT_FFMPEG_IS_BUNDLED = f"""
import re, sys, lemon_core
lemon_core.storyboard({str(CLIP)!r})
loaded = set(re.findall(r"/\\S*/lib(?:av|sw)[a-z]+[-.]\\S*", open("/proc/self/maps").read()))
assert len(loaded) >= 4, loaded
assert all(path.startswith(sys.prefix) for path in loaded), loaded
"""


class Installation:
    """A new virtual environment under a folder, with lemonkit installed in it by uv."""

    def __init__(self, folder: Path, *requirements: str | Path) -> None:
        """Install the requirements, and check that every file of the packages has arrived."""
        self.folder = folder
        self.python = folder / "env/bin/python"
        self.lemon = folder / "env/bin/lemon"
        self.run("uv", "venv", "--quiet", "--python", Path(sys.executable).resolve(), "env")
        self.run(
            "uv", "pip", "install", "--quiet", "--python", self.python, "--refresh-package=lemonkit", *requirements
        )
        [site_packages] = folder.glob("env/lib/python*/site-packages")
        check_complete(site_packages)

    def run(self, *command: str | Path) -> None:
        """Run a command in the folder, and stop if it fails."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith(HIDDEN_VARIABLES)}
        first_line, _, _ = " ".join(map(str, command)).partition("\n")
        print("+", first_line, flush=True)
        subprocess.run(command, check=True, cwd=self.folder, env=variables, stdout=subprocess.DEVNULL)

    def run_python(self, script: str) -> None:
        """Run a script with the environment's Python."""
        self.run(self.python, "-c", script)

    def check_commands(self, source: Path = CLIP, *options: str | Path, prefix: Sequence[str] = ()) -> None:
        """Check that `lemon run` ends with a report, and that `lemon plugins new` finds its template."""
        self.run(*prefix, self.lemon, "run", source, "-o", "out", "--steps=2", "--batch-size=4", *options)
        assert (self.folder / "out/report.html").exists()
        self.run(self.lemon, "plugins", "new", "mine")
        assert list(self.folder.glob("lemonkit-mine/tests/test_*.py"))


def check_wheel(folder: Path) -> None:
    """Check the newest wheel in dist/: its FFmpeg by the video tests, offline, and in every order of imports."""
    wheel = max(ROOT.glob("dist/*.whl"), key=lambda file: file.stat().st_mtime)
    installation = Installation(folder, wheel, "av", "pytest")
    installation.run_python(ASSERT_FFMPEG_IS_BUNDLED)
    # That test's reference is the system's ffmpeg command, and FFmpeg 8 changed how odd heights get their colour.
    video_tests = [*ROOT.glob("tests/core/test_video_*.py"), "-k", "not test_odd_sizes_match_ffmpeg"]
    installation.run(installation.python, "-m", "pytest", *video_tests)
    for backbone in "dinov2-small", "dinov2-base":
        installation.run(installation.lemon, "plugins", "check", backbone)  # fills the cache of weights
    installation.check_commands(prefix=WITHOUT_NETWORK)

    scripts = [f"import {', '.join(names)}{USE_EACH_LIBRARY}" for names in itertools.permutations(NATIVE_LIBRARIES)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(installation.run_python, scripts))


def check_sdist(folder: Path) -> None:
    """Check an install from a source distribution."""
    subprocess.run(["maturin", "sdist", "--out", folder], check=True, cwd=ROOT)
    Installation(folder, *folder.glob("*.tar.gz")).check_commands()


def check_git(folder: Path) -> None:
    """Check an install from the clone's git URL."""
    Installation(folder, f"git+{ROOT.as_uri()}").check_commands()


def check_no_video(folder: Path) -> None:
    """Check a build without FFmpeg, on twelve images in two classes and six cases."""
    installation = Installation(folder, ROOT, "--config-settings=build-args=--no-default-features")
    installation.run_python("import lemon_core; assert not lemon_core.HAS_VIDEO")
    for number, image in enumerate(sorted(DATA.glob("frames/inside/web/*"))[:12]):
        case_folder = folder / f"images/{number % 2}/case-{number // 2}"
        case_folder.mkdir(parents=True)
        (case_folder / image.name).symlink_to(image)
    installation.check_commands(folder / "images", "--benchmark=folder", "--data=images")


CHECKS = {"wheel": check_wheel, "sdist": check_sdist, "git": check_git, "no-video": check_no_video}


def main() -> None:
    """Run the checks that the command line names, or all of them."""
    names = sys.argv[1:]
    if not names:
        names = list(CHECKS)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            CHECKS[name](Path(scratch))
        print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
