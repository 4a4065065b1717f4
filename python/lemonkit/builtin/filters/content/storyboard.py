"""The `storyboard` filter, which spares a video with no endoscopy in it from being sampled.

This is the video classification step of LEMON's data curation (Che et al., 2025), with the out-of-body classifier on
each tile in place of a ResNet-18 on the whole storyboard.
"""

from pydantic import Field

from lemonkit.builtin.filters.content.out_of_body import OutOfBodyFilter
from lemonkit.plugins import FilterReason, RGBImage, Screening, Video, VideoFilter

# The frames inside the body become the mask filters' examples.
MIN_EXAMPLES = 8  # with fewer in its storyboard, a long video is skimmed for more
MAX_EXAMPLES = 16  # skimming stops at so many


class Storyboard(OutOfBodyFilter, VideoFilter):
    """Rejects a video if too few of its storyboard's frames, 16 frames that span the video, show a body's inside.

    The out-of-body classifier scores each of these frames, and the video's score is the highest.

    `weights` is a file from `lemon fit`, to use in place of the built-in classifier.
    `threshold` is the minimum probability at which a frame counts as inside.
    `least_share` is the minimum fraction of the 16 frames that must be inside. At 0, one frame anywhere is enough.
    `skim_interval` is the number of seconds between further frames that are tried, if a long video has few inside.
    """

    shipped_name = "storyboard"
    least_share: float = Field(0.0, ge=0, le=1)
    skim_interval: float = Field(10.0, gt=0)

    def screen(self, video: Video) -> Screening:
        """Score the storyboard, and skim the video if that shows little of a body's inside."""
        tiles = video.storyboard
        scores = self.score_embeddings(video.embed(tiles))
        best_score = float(scores.max())
        inside_frames = [tile for tile, score in zip(tiles, scores, strict=True) if score >= self.threshold]
        if len(inside_frames) < self.least_share * len(tiles):
            return Screening(best_score, FilterReason.NOT_ENDOSCOPY, inside_frames)

        # A recorder left running can hide a whole procedure between two tiles.
        has_gaps = video.info.duration > self.skim_interval * len(tiles)
        if has_gaps and len(inside_frames) < MIN_EXAMPLES:
            skimmed_frames, skimmed_score = self._skim(video, MAX_EXAMPLES - len(inside_frames))
            inside_frames += skimmed_frames
            best_score = max(best_score, skimmed_score)

        if not inside_frames:
            return Screening(best_score, FilterReason.NOT_ENDOSCOPY)
        return Screening(best_score, examples=inside_frames)

    def _skim(self, video: Video, max_count: int) -> tuple[list[RGBImage], float]:
        """Return up to `max_count` frames that show a body's inside, and the best score seen on the way."""
        inside_frames = []
        best_score = 0.0
        for image in video.skim(self.skim_interval):
            score = float(self.score_embeddings(video.embed([image]))[0])
            best_score = max(best_score, score)
            if score >= self.threshold:
                inside_frames.append(image)
            if len(inside_frames) == max_count:
                break
        return inside_frames, best_score
