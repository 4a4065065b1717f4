"""Finds the cases that a user names: as in their table, or by the path or the id of one of their videos."""

from pathlib import Path

from lemonkit.dataset import (
    SOURCES_FILE,
    NamedCase,
    Review,
    cases_by_video,
    named_cases,
    open_last_commit,
    read_sources,
    stored_videos,
)
from lemonkit.dataset.schema import MIN_ID_LENGTH
from lemonkit.errors import LemonError


class CaseLookup:
    """A data set's cases, videos and sources, in which the names that a user gives are looked up."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # A first curation that was killed has stored videos, and no tables yet.
        self.dataset = open_last_commit(path)
        self.rows = self.dataset.videos.to_pylist() if self.dataset else []
        counts = self.dataset.counts_by_video() if self.dataset else {}
        self.kept_counts = {video: count["kept"] for video, count in counts.items()}
        self.with_footage = {video for video, count in self.kept_counts.items() if count}
        self.without_footage = self.kept_counts.keys() - self.with_footage
        self.sources, self.catalogue = read_sources(path)
        self.cases = named_cases(self.sources, self.rows, self.catalogue)
        self._cases_of = cases_by_video(self.cases)

    def footage_of(self, case: NamedCase) -> set[str]:
        """Return a case's videos that have a kept frame."""
        return case.videos & self.with_footage

    def cases_of(self, video: str) -> list[NamedCase]:
        """Return the named cases of a video."""
        return self._cases_of.get(video, [])

    def is_withdrawn(self, case: NamedCase) -> bool:
        """Return whether a case was withdrawn earlier, or is kept out as a withdrawn one under a new name."""
        return case.hash in self.catalogue.withdrawn_cases or case.hash in self.catalogue.kept_out.values()

    def look_up(self, name: str) -> list[NamedCase]:
        """Return the cases that a name stands for: as a case's name, else as a file's path, else as a video's id."""
        for find in self._find_by_name, self._find_by_path, self._find_by_id:
            cases = find(name)
            if cases:
                return cases
        raise LemonError(f"{self.path}: has no case, video id or file {name!r}; {self._hint_for(name)}")

    def _find_by_name(self, name: str) -> list[NamedCase]:
        case_hash = self.catalogue.case_hash(name)
        cases = [case for case in self.cases if case.hash == case_hash]
        if not cases and case_hash in self.catalogue.withdrawn_cases:
            return [NamedCase(name, case_hash, set(self.catalogue.withdrawn_cases[case_hash]))]
        return cases

    def _find_by_path(self, name: str) -> list[NamedCase]:
        file = Path(name)
        paths = (file.resolve(), file.parent.resolve() / file.name)  # an input may be a link
        sources = [source for source in self.sources if source.path in paths]
        hashes = {self.catalogue.case_hash(source.case) for source in sources if source.case}
        cases = [case for case in self.cases if case.hash in hashes]
        cases += [self._only_case_of(source.video) for source in sources if source.video and not source.case]
        return cases

    def _find_by_id(self, prefix: str) -> list[NamedCase]:
        if len(prefix) < MIN_ID_LENGTH:
            return []
        videos = {source.video for source in self.sources if source.video}
        videos.update(self.kept_counts, stored_videos(self.path), Review(self.path).withdrawn_videos())
        matches = sorted(video for video in videos if video.startswith(prefix))
        if len(matches) > 1:
            raise LemonError(
                f"{self.path}: {prefix} may be the video {matches[0]} or {matches[1]}; give more of its id"
            )
        return [self._only_case_of(video) for video in matches]

    def _only_case_of(self, video: str) -> NamedCase:
        """Return the one case that a video stands for. A video that has none is a case by itself."""
        cases = self.cases_of(video)
        if video in Review(self.path).withdrawn_videos():
            # Naming it again must not take out the other cases that had it.
            cases = [case for case in cases if self.is_withdrawn(case)][:1]
        if len(cases) > 1:
            names = ", ".join(sorted(map(str, cases)))
            raise LemonError(
                f"{self.path}: the video {video} is filed under {names}; "
                "name the case that should go, or a video that only it has"
            )
        return cases[0] if cases else NamedCase(None, None, {video})

    def _hint_for(self, name: str) -> str:
        if not self.sources:
            return "with no private folder, give the id of one of its videos"
        similar = [str(source.path) for source in self.sources if source.path.name == Path(name).name]
        if similar:
            return f"did you mean {' or '.join(similar[:2])}?"
        return f"the private folder's {SOURCES_FILE} lists them"
