"""Finds the boxes to paint out in each frame of a video, from what the region filters see in it and near it in time."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from lemonkit._io.batching import batched
from lemonkit._io.images import Boxes, as_boxes
from lemonkit.curation.video.faults import component_errors
from lemonkit.plugins.filters import Mask, RegionFilter

MIN_OVERLAP = 0.5  # the intersection over union of two boxes that are in one place


class _Detections(NamedTuple):
    """A frame, and the boxes that each region filter found in it. Beyond the video's ends there is no frame."""

    frame: lc.Frame | None
    boxes_by_filter: list[Boxes]
    kinds: set[str]


class FrameRegions(NamedTuple):
    """A frame, the boxes to paint out in it, and the kinds of thing, such as "text", that were found in it."""

    frame: lc.Frame
    boxes: Boxes
    found: list[str]


def find_boxes(
    frames: Iterable[lc.Frame], mask: Mask, region_filters: Sequence[RegionFilter], batch_size: int
) -> Iterator[FrameRegions]:
    """Yield each frame with the boxes to paint out, after temporal dilation.

    A box also covers its filter's `linger` frames on each side, in case it was missed there.
    """
    radius = max((region_filter.linger for region_filter in region_filters), default=0)
    no_detections = _Detections(None, [as_boxes([]) for _ in region_filters], set())
    detections = itertools.chain(
        _detect(frames, mask, region_filters, batch_size), itertools.repeat(no_detections, radius)
    )
    window = deque(itertools.repeat(no_detections, 2 * radius), maxlen=2 * radius + 1)
    for newest in detections:
        window.append(newest)
        centre = window[radius].frame
        if centre is not None:
            yield FrameRegions(centre, _dilated_boxes(window, region_filters), sorted(window[radius].kinds))


def _detect(
    frames: Iterable[lc.Frame], mask: Mask, region_filters: Sequence[RegionFilter], batch_size: int
) -> Iterator[_Detections]:
    """Run the region filters on each frame."""
    for batch in batched(frames, batch_size):
        images = [frame.pixels for frame in batch]
        detections = [_Detections(frame, [], set()) for frame in batch]
        for region_filter in region_filters:
            with component_errors():
                for detection, by_kind in zip(detections, region_filter.find_by_kind(images, mask), strict=True):
                    boxes_by_kind = {kind: as_boxes(boxes) for kind, boxes in by_kind.items()}
                    detection.boxes_by_filter.append(np.concatenate([as_boxes([]), *boxes_by_kind.values()]))
                    detection.kinds.update(kind for kind, boxes in boxes_by_kind.items() if len(boxes))
        yield from detections


def _dilated_boxes(window: Sequence[_Detections], region_filters: Sequence[RegionFilter]) -> Boxes:
    """Return the distinct boxes, sorted, that reach the frame at the centre of a window."""
    centre = len(window) // 2
    distinct: set[tuple[int, ...]] = set()
    for number, region_filter in enumerate(region_filters):
        reach = range(centre - region_filter.linger, centre + region_filter.linger + 1)
        boxes_by_frame = {index: window[index].boxes_by_filter[number] for index in reach}
        for index, boxes in boxes_by_frame.items():
            if len(boxes) and index != centre and region_filter.lingers_only_in_place:
                others = [other for other_index, other in boxes_by_frame.items() if other_index != index]
                boxes = boxes[_stays_in_place(boxes, np.concatenate(others))]
            distinct.update(map(tuple, boxes.tolist()))
    return as_boxes(sorted(distinct))


def _stays_in_place(boxes: Boxes, others: Boxes) -> NDArray[np.bool_]:
    """Tell for each box whether one of the others is about the same, by their intersection over union."""
    first = np.maximum(boxes[:, None, :2], others[:, :2])
    past_last = np.minimum(boxes[:, None, 2:], others[:, 2:])
    intersections = (past_last - first).clip(0).prod(axis=2)
    unions = _areas(boxes)[:, None] + _areas(others) - intersections
    return np.asarray((intersections > MIN_OVERLAP * unions).any(axis=1))


def _areas(boxes: Boxes) -> NDArray[np.int64]:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1), np.int64)
