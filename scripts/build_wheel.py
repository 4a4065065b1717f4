"""Builds the wheel into dist/, with the libraries that it needs, their licences, and FFmpeg's source.

python scripts/build_wheel.py [OPTIONS OF maturin build]
"""

import os
import re
import shutil
import string
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import build_ffmpeg

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "python"
MAX_WHEEL_BYTES = 30_000_000
FFMPEG_LICENCE = "LGPL version 2.1 or later"
# The Debian packages whose libraries may be bundled. Any other could bring terms that the wheel does not state.
LICENCE_OF_PACKAGE = {"libdav1d": "BSD-2-Clause"}
NOTICE = """\
lemonkit's code is under Apache-2.0. This wheel also carries the shared libraries below, renamed, in {libraries}/.

FFmpeg {version} is under the {licence}. The folder ffmpeg/ has its licence, its complete and unchanged
source, and the command that configured it. You may replace its libraries with others of the same major versions.
The terms of each other library are in the file that is named after its package.

"""


class DebianPackage(NamedTuple):
    """An installed package of the system."""

    name: str
    version: str


def output_of(*command: str | Path) -> str:
    """Run a command, and return what it prints."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def source_files() -> list[Path]:
    """List the packages' files, relative to python/: modules, data, and the stubs that lazy_loader reads on import."""
    files = []
    for path in sorted(SOURCE.glob("lemon*/**/*")):
        relative = path.relative_to(SOURCE)
        is_built = path.suffix == ".so" or "__pycache__" in relative.parts
        is_hidden = any(name.startswith(".") for name in relative.parts)
        if not (path.is_dir() or is_built or is_hidden):
            files.append(relative)
    return files


def check_complete(folder: Path) -> None:
    """Exit if an unpacked wheel, or a site-packages folder, lacks any file of the packages."""
    missing = [str(file) for file in source_files() if not (folder / file).is_file()]
    if missing:
        sys.exit(f"{folder} lacks these files of python/: {', '.join(missing)}")


def package_of(library: Path) -> DebianPackage:
    """Return the package that a bundled library was copied from."""
    name_without_hash = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name, count=1)
    # dpkg answers "NAME:ARCHITECTURE, ANOTHER: PATH".
    owners, _, _ = output_of("dpkg-query", "--search", f"*/{name_without_hash}").partition(": ")
    owner = owners.split(",")[0]
    name, _, _ = owner.partition(":")
    return DebianPackage(name, output_of("dpkg-query", "--show", "--showformat=${Version}", owner))


def check_ffmpeg_licence(libraries: Sequence[Path]) -> None:
    """Exit unless each of FFmpeg's libraries says that it is under the LGPL."""
    for library in libraries:
        if f"license: {FFMPEG_LICENCE}".encode() not in library.read_bytes():
            sys.exit(f"{library.name} is not under the {FFMPEG_LICENCE}.")


def add_licences(wheel: Path, libraries: Sequence[Path]) -> None:
    """Copy the bundled libraries' terms and FFmpeg's source into an unpacked wheel, and declare the licences."""
    [dist_info] = wheel.glob("*.dist-info")
    folder = dist_info / "licenses/bundled"
    (folder / "ffmpeg").mkdir(parents=True)
    for file in build_ffmpeg.FILES_TO_PASS_ON:
        shutil.copy(file, folder / "ffmpeg")

    ffmpeg_libraries = [library for library in libraries if library.name.startswith(("libav", "libsw"))]
    check_ffmpeg_licence(ffmpeg_libraries)
    licences = {"LGPL-2.1-or-later"}
    notice = NOTICE.format(libraries=libraries[0].parent.name, version=build_ffmpeg.VERSION, licence=FFMPEG_LICENCE)
    for library in libraries:
        if library in ffmpeg_libraries:
            notice += f"{library.name}: FFmpeg\n"
            continue
        package = package_of(library)
        licence = LICENCE_OF_PACKAGE.get(package.name.rstrip(string.digits))
        if licence is None:
            sys.exit(f"The wheel would bundle {library.name}. Check its terms, and add it to LICENCE_OF_PACKAGE.")
        licences.add(licence)
        shutil.copy(f"/usr/share/doc/{package.name}/copyright", folder / package.name)
        notice += f"{library.name}: {package.name} {package.version}, {licence}\n"
    (folder / "NOTICE").write_text(notice)

    metadata = (dist_info / "METADATA").read_text()
    expression = " AND ".join([r"\g<0>", *sorted(licences)])
    (dist_info / "METADATA").write_text(re.sub("(?m)^License-Expression: .*", expression, metadata, count=1))


def with_bundled_ffmpeg() -> dict[str, str]:
    """Build the wheel's FFmpeg, and return the environment in which maturin links and bundles it."""
    build_ffmpeg.build_ffmpeg()
    return os.environ | {
        # A separate folder keeps `make setup`, which links the system's FFmpeg, from building everything again.
        "CARGO_TARGET_DIR": str(ROOT / f"target/wheel-ffmpeg-{build_ffmpeg.VERSION}"),
        "PKG_CONFIG_PATH": str(build_ffmpeg.PREFIX / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(build_ffmpeg.PREFIX / "lib"),
    }


def build_wheel(scratch: Path, maturin_options: Sequence[str], destination: Path) -> None:
    """Build the wheel with maturin, unpack it, check it, add the licences, and pack it again."""
    has_video = "--no-default-features" not in maturin_options
    command: list[str | Path] = ["maturin", "build", "--release", "--locked", "--out", scratch, *maturin_options]
    subprocess.run(command, check=True, cwd=ROOT, env=with_bundled_ffmpeg() if has_video else None)
    [built] = scratch.glob("*.whl")
    output_of(sys.executable, "-m", "wheel", "unpack", built, "--dest", scratch / "unpacked")
    [unpacked] = scratch.glob("unpacked/*")
    check_complete(unpacked)
    if has_video:
        add_licences(unpacked, sorted(unpacked.glob("*.libs/*")))

    built.unlink()
    output_of(sys.executable, "-m", "wheel", "pack", unpacked, "--dest-dir", scratch)
    [wheel] = scratch.glob("*.whl")
    size = wheel.stat().st_size
    if size > MAX_WHEEL_BYTES:
        sys.exit(f"The wheel has {size / 1e6:.1f} MB, which is over {MAX_WHEEL_BYTES / 1e6:.0f} MB.")
    destination.mkdir(exist_ok=True)
    print(f"Wrote {shutil.move(wheel, destination / wheel.name)}, of {size / 1e6:.1f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build_wheel(Path(folder), sys.argv[1:], ROOT / "dist")
