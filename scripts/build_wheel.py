"""Builds the wheel into dist/, with the system's libraries that it needs, and their licences.

python scripts/build_wheel.py [OPTIONS OF maturin build]
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
NOTICE = """\
lemonkit's own code is under Apache-2.0. This wheel also carries the shared libraries below, renamed.

Its FFmpeg reports the licence: {licence}.
A GPL build makes the wheel as a whole subject to the GPL, version 3, which is the one that Apache-2.0 can join.
Whoever passes the wheel on must then offer the sources: `apt-get source PACKAGE=VERSION` fetches them.

Each package's terms are in the file of its name in this folder. The licence texts that they cite are under common/.

"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def package_of(library: Path) -> tuple[str, str]:
    """The Debian package and version. The bundled copy has a hash in its name."""
    original = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name, count=1)
    package = output_of("dpkg-query", "--search", f"*/{original}").partition(": ")[0].split(",")[0]
    return package.partition(":")[0], output_of("dpkg-query", "--show", "--showformat=${Version}", package)


def add_licences(wheel: Path, libraries: list[Path]) -> None:
    [info] = wheel.glob("*.dist-info")
    shutil.copytree("/usr/share/common-licenses", (folder := info / "licenses/bundled") / "common")
    packages = {library.name: package_of(library) for library in libraries}
    for package, _ in packages.values():
        shutil.copy(f"/usr/share/doc/{package}/copyright", folder / package)
    [codec] = (library for library in libraries if library.name.startswith("libavcodec"))
    licence = re.findall(rb"L?GPL version [\d.]+ or later", codec.read_bytes())[0].decode()
    rows = "".join(f"{name}: {package}={version}\n" for name, (package, version) in packages.items())
    (folder / "NOTICE").write_text(NOTICE.format(licence=licence) + rows)
    metadata = info / "METADATA"
    metadata.write_text(
        re.sub("(?m)^License-Expression: .*", r"\g<0> AND LicenseRef-Bundled", metadata.read_text(), count=1)
    )
    print(f"It bundles {len(libraries)} libraries. FFmpeg's licence: {licence}. See licenses/bundled/NOTICE inside it.")


def main(scratch: Path) -> None:
    subprocess.run(["maturin", "build", "--release", "--locked", "--out", scratch, *sys.argv[1:]], check=True, cwd=ROOT)
    [built] = scratch.glob("*.whl")
    output_of(sys.executable, "-m", "wheel", "unpack", built, "--dest", scratch / "unpacked")
    [wheel] = scratch.glob("unpacked/*")
    if libraries := sorted(wheel.glob("*.libs/*")):
        if not shutil.which("dpkg-query"):
            sys.exit("The licences of the bundled libraries are found with dpkg; build on Debian or Ubuntu.")
        add_licences(wheel, libraries)
    (ROOT / "dist").mkdir(exist_ok=True)
    print(output_of(sys.executable, "-m", "wheel", "pack", wheel, "--dest-dir", ROOT / "dist"), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
