"""Builds the FFmpeg that the wheel bundles: under the LGPL, and with only what reading video needs.

python scripts/build_ffmpeg.py

It is installed under target/ffmpeg/, and built again only if its version or its options change. FFMPEG_SOURCE may give
the path or URL of the release's tarball, in place of FFmpeg's site. The checksum must match either way.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parents[1]
VERSION = "9.0.2"
SHA256 = "8c3850283eb25fa026482078a04051e0be17347b09ef81a0849bec15a96e002e"
URL = f"https://ffmpeg.org/releases/ffmpeg-{VERSION}.tar.xz"
TARBALL = ROOT / f"target/ffmpeg/ffmpeg-{VERSION}.tar.xz"
PREFIX = ROOT / "target/ffmpeg/installed"
CONFIGURE_COMMAND = PREFIX / "configure-command"  # written last, so it also marks a build as complete
LICENCE_FILES = ["COPYING.LGPLv2.1", "LICENSE.md"]
# The LGPL asks that these go with the libraries.
FILES_TO_PASS_ON = [TARBALL, CONFIGURE_COMMAND, *(PREFIX / name for name in LICENCE_FILES)]

# Without --enable-gpl, FFmpeg leaves out every file that is under the GPL. The bitstream filters (bsfs) find the
# parameter sets of an MPEG-TS file, without which some of its keyframes cannot be decoded.
OPTIONS = """
    --enable-shared --disable-static --disable-debug --disable-doc --disable-programs
    --disable-autodetect --disable-network --disable-everything --disable-avdevice --disable-avfilter
    --disable-swresample --enable-parsers --enable-bsfs --enable-zlib --enable-libdav1d
"""
# MPEG-TS and -PS do not describe their sound. Without its decoder, FFmpeg reads seconds of a file to find out.
SOUND_DECODERS = ["aac", "ac3", "mp2", "mp3"]
# A demuxer's name in configure's options, where it differs from the name of its format.
DEMUXER_OF_FORMAT = {"mpeg": "mpegps"}


def fetch_tarball() -> None:
    """Put the release's tarball at TARBALL, unless it is there, and check it."""
    source = os.environ.get("FFMPEG_SOURCE", URL)
    if TARBALL.exists():
        source = str(TARBALL)
    url = source if urlparse(source).scheme else Path(source).resolve().as_uri()
    try:
        with urlopen(url, timeout=60) as response:
            content = response.read()
    except OSError as error:
        sys.exit(f"{source} cannot be read: {error}. Set FFMPEG_SOURCE to the path or URL of {TARBALL.name}.")
    if hashlib.sha256(content).hexdigest() != SHA256:
        sys.exit(f"{source} is not FFmpeg {VERSION}: its SHA-256 is not {SHA256}.")
    TARBALL.parent.mkdir(parents=True, exist_ok=True)
    TARBALL.write_bytes(content)


def video_decoders(source: Path) -> list[str]:
    """List FFmpeg's software decoders of video, which come first in its list of codecs."""
    video_codecs, _ = (source / "libavcodec/allcodecs.c").read_text().split("/* audio codecs */")
    names = re.findall(r"ff_(\w+)_decoder;", video_codecs)
    return [*names, "libdav1d"]


def demuxers() -> list[str]:
    """List the demuxers of the formats that the reader allows."""
    reader = (ROOT / "crates/lemon-video/src/demux.rs").read_text()
    [allowed] = re.findall(r'ALLOWED_FORMATS: &str = "([^"]+)"', reader)
    return [DEMUXER_OF_FORMAT.get(name, name) for name in re.findall(r"\w+", allowed)]


def configure_command(source: Path) -> list[str]:
    """Return the command that configures the build."""
    decoders = ",".join([*video_decoders(source), *SOUND_DECODERS])
    return ["./configure", *OPTIONS.split(), f"--enable-decoder={decoders}", f"--enable-demuxer={','.join(demuxers())}"]


def build_ffmpeg() -> None:
    """Build FFmpeg into PREFIX, unless the same build is there."""
    fetch_tarball()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["tar", "--extract", "--file", TARBALL, "--directory", scratch], check=True)
        source = Path(scratch, f"ffmpeg-{VERSION}")
        command = configure_command(source)
        record = f"cd {source.name}\n{shlex.join(command)}\n"
        if CONFIGURE_COMMAND.exists() and CONFIGURE_COMMAND.read_text() == record:
            return
        print(f"Building FFmpeg {VERSION}, which takes a few minutes.", flush=True)
        shutil.rmtree(PREFIX, ignore_errors=True)
        # The prefix is given only when installing, because the libraries hold their configure command as text.
        configure = [*command, "--prefix=/"]
        install = ["make", f"--jobs={os.cpu_count()}", "install-libs", "install-headers", f"DESTDIR={PREFIX}"]
        for step in configure, install:
            subprocess.run(step, check=True, cwd=source, stdout=subprocess.DEVNULL)
        for name in LICENCE_FILES:
            shutil.copy(source / name, PREFIX)
    point_pkg_config_at_prefix()
    CONFIGURE_COMMAND.write_text(record)


def point_pkg_config_at_prefix() -> None:
    """Rewrite the folders in the installed pkg-config files, which name the root."""
    folders = {"prefix": PREFIX, "libdir": PREFIX / "lib", "includedir": PREFIX / "include"}
    for file in PREFIX.glob("lib/pkgconfig/*.pc"):
        text = re.sub(
            r"(?m)^(prefix|libdir|includedir)=.*", lambda line: f"{line[1]}={folders[line[1]]}", file.read_text()
        )
        file.write_text(text)


if __name__ == "__main__":
    build_ffmpeg()
