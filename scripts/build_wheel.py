"""Builds the wheel into dist/, with the system's libraries that it needs, and their licences.

python scripts/build_wheel.py [OPTIONS OF maturin build]
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "python"
NOTICE = """\
lemonkit's code is under Apache-2.0. This wheel also carries the shared libraries below, renamed.

Its FFmpeg reports the licence: {licence}.
A GPL build makes the wheel as a whole subject to the GPL, version 3, which is the one that Apache-2.0 can join.
Whoever passes the wheel on must then offer the sources: `apt-get source PACKAGE=VERSION` fetches them.

Each package's terms are in the file of its name in this folder. The licence texts that they cite are under common/.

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


def ffmpeg_licence(libraries: Sequence[Path]) -> str:
    """Return the licence that is compiled into the bundled libavcodec."""
    [libavcodec] = [library for library in libraries if library.name.startswith("libavcodec")]
    licences: list[bytes] = re.findall(rb"L?GPL version [\d.]+ or later", libavcodec.read_bytes())
    return licences[0].decode()


def add_licences(wheel: Path, libraries: Sequence[Path]) -> None:
    """Copy the bundled libraries' terms into an unpacked wheel, and declare them in its metadata."""
    if not shutil.which("dpkg-query"):
        sys.exit("The licences of the bundled libraries are found with dpkg; build on Debian or Ubuntu.")
    [dist_info] = wheel.glob("*.dist-info")
    folder = dist_info / "licenses/bundled"
    shutil.copytree("/usr/share/common-licenses", folder / "common")

    licence = ffmpeg_licence(libraries)
    notice = NOTICE.format(licence=licence)
    for library in libraries:
        package = package_of(library)
        shutil.copy(f"/usr/share/doc/{package.name}/copyright", folder / package.name)
        notice += f"{library.name}: {package.name}={package.version}\n"
    (folder / "NOTICE").write_text(notice)

    metadata = (dist_info / "METADATA").read_text()
    metadata = re.sub("(?m)^License-Expression: .*", r"\g<0> AND LicenseRef-Bundled", metadata, count=1)
    (dist_info / "METADATA").write_text(metadata)
    print(f"It bundles {len(libraries)} libraries. FFmpeg's licence: {licence}. See licenses/bundled/NOTICE inside it.")


def build_wheel(scratch: Path, maturin_options: Sequence[str], destination: Path) -> None:
    """Build the wheel with maturin, unpack it, check it, add the licences, and pack it again."""
    command: list[str | Path] = ["maturin", "build", "--release", "--locked", "--out", scratch, *maturin_options]
    subprocess.run(command, check=True, cwd=ROOT)
    [built] = scratch.glob("*.whl")
    output_of(sys.executable, "-m", "wheel", "unpack", built, "--dest", scratch / "unpacked")
    [wheel] = scratch.glob("unpacked/*")
    check_complete(wheel)
    libraries = sorted(wheel.glob("*.libs/*"))
    if libraries:
        add_licences(wheel, libraries)
    destination.mkdir(exist_ok=True)
    print(output_of(sys.executable, "-m", "wheel", "pack", wheel, "--dest-dir", destination), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build_wheel(Path(folder), sys.argv[1:], ROOT / "dist")
