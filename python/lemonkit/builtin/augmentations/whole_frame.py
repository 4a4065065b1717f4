"""The frame itself as the only view, for objectives that cache what a frozen network makes of it."""

from collections.abc import Sequence

from pydantic import Field

from lemonkit.plugins import Augmentation, RGBImage, resize


class WholeFrame(Augmentation):
    """One view, which is the whole frame squashed to a square of `size` pixels, as in evaluation."""

    is_random = False
    size: int = Field(224, ge=16, le=2048)

    def views(self, picture: RGBImage, seed: int) -> Sequence[RGBImage]:
        """Return the resized image."""
        return [resize(picture, self.size, self.size)]
