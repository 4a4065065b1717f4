"""Finds what is stored of a video, which is in its folder or, for a still image, perhaps in a pack."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.folders import private_folder
from lemonkit._io.hashing import key_of
from lemonkit.dataset.packs import Packs
from lemonkit.dataset.results import StepKind, VideoResult
from lemonkit.dataset.step_keys import StepKeys, VerdictsAsJson
from lemonkit.dataset.steps import StepCache, videos_with_folders


class VideoStore:
    """The results of all of a data set's videos. One in a folder overrules one in a pack."""

    def __init__(self, dataset: Path, private: Path | None = None) -> None:
        self._dataset = dataset
        self._private = private or private_folder(dataset)
        self.packs = Packs(dataset, self._private)

    def steps(self, video: str) -> StepCache:
        """Return the steps in a video's folder."""
        return StepCache(self._dataset, video, self._private)

    def videos(self) -> set[str]:
        """Return the ids of the videos that have a folder or a place in a pack."""
        return videos_with_folders(self._dataset) | self.packs.videos()

    def has_folder(self, video: str) -> bool:
        """Tell whether a video has a result in a folder, intact or not."""
        return self.steps(video).has_result()

    def has_result(self, video: str) -> bool:
        """Tell whether a video has a result anywhere."""
        return bool(self.packs.holding(video)) or self.has_folder(video)

    def read_result(self, video: str) -> VideoResult | None:
        """Read a video's result, or return None if it is missing or damaged."""
        if self.has_folder(video):
            return self.steps(video).read_result()
        packs = self.packs.holding(video)
        return packs[0].still(video).result if packs else None

    def is_current(self, video: str, keys: StepKeys, verdicts: VerdictsAsJson) -> bool:
        """Tell whether a video's result is intact, and was made from its file under these settings and verdicts."""
        result = self.read_result(video)
        if result is None:
            return False
        if not result.pack:
            return self.steps(video).is_current(result, keys, verdicts)
        frame = self.packs.at(result.pack).still(video).stored_frame(self._dataset)
        return result.rules == keys.rules(verdicts) and (frame is None or frame.is_intact())

    def kept_embeddings(self, result: VideoResult) -> NDArray[np.float16]:
        """Return the embeddings of the frames that a result keeps, which must be some, or raise DamagedFileError."""
        if not result.pack:
            return self.steps(result.video).embeddings(result.steps[StepKind.FRAMES])[result.kept]
        embedding = self.packs.at(result.pack).still(result.video).embedding
        assert embedding is not None
        return embedding

    def state(self, video: str, keys: StepKeys, verdicts: VerdictsAsJson, has_file: bool) -> str:
        """Return a key of all that could change a video's result. While it stays the same, it needs no curation."""
        pack_versions = [pack.version for pack in self.packs.holding(video)]
        return key_of(self.steps(video).version(), pack_versions, keys.rules(verdicts), has_file)

    def erase(self, videos: Collection[str]) -> None:
        """Delete all that is stored of some videos."""
        for video in videos:
            self.steps(video).erase()
        if videos:
            self.packs.erase({pack: pack.videos().intersection(videos) for pack in self.packs})

    def erase_replaced_stills(self, listed_packs: Mapping[str, str | None]) -> None:
        """Delete from packs the stills that now lie elsewhere. `listed_packs` has each listed video's pack, or None."""
        unlisted_with_folders = videos_with_folders(self._dataset) - listed_packs.keys()
        places = dict.fromkeys(filter(self.has_folder, unlisted_with_folders)) | dict(listed_packs)
        replaced = {
            pack: {video for video in pack.videos() if places.get(video, pack.relative_path) != pack.relative_path}
            for pack in self.packs
        }
        self.packs.erase(replaced)


def stored_videos(dataset: Path) -> set[str]:
    """Return the ids of the videos that have a folder or a place in a pack, whether or not the tables list them."""
    return VideoStore(dataset).videos()
