"""The reader of still images."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lemonkit.plugins import IMAGE_SUFFIXES, MediaInfo, Reader, RGBImage, image_header, read_image


class ImageReader(Reader):
    """Reads an image file as upright 8-bit RGB. It accepts a file by its extension, and decodes it by its content."""

    def accepts(self, path: Path) -> bool:
        """Accept the extensions of image formats."""
        return path.suffix.lower() in IMAGE_SUFFIXES

    def is_still(self, path: Path) -> bool:
        """Say yes without opening the file, since animations are refused."""
        return True

    def media_info(self, path: Path) -> MediaInfo:
        """Read the image's header."""
        header = image_header(path)
        return MediaInfo(header.width, header.height, codec=header.format.lower(), container="image")

    def read_frames(self, path: Path, times: Sequence[float]) -> Iterable[RGBImage]:
        """Decode the image once, and give it for every time."""
        image = read_image(path)
        return [image for _ in times]
