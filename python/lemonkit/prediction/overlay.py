"""Draws predictions on a frame: masks, a line of text for each head, and a timeline for each that names one class."""

from collections.abc import Mapping

import cv2
import numpy as np

from lemonkit._io.images import RGBImage, resize
from lemonkit.evaluation import SavedHead
from lemonkit.prediction.frames import HeadOutput, PredictedFrame

WIDTH = 854
TEXT_HEIGHT = 24
TIMELINE_HEIGHT = 12
TIMELINE_BACKGROUND = 48
MASK_OPACITY = 0.4
MULTILABEL_THRESHOLD = 0.5
COLOURS = np.array(
    [
        (78, 121, 167),
        (60, 220, 120),
        (242, 142, 43),
        (237, 201, 72),
        (176, 122, 161),
        (118, 183, 178),
        (225, 87, 89),
        (255, 157, 167),
        (156, 117, 95),
        (186, 176, 172),
        (40, 60, 220),
        (0, 200, 230),
        (255, 255, 255),
    ],
    np.uint8,
)
COLOUR_OF_CLASS = COLOURS[np.arange(256) % len(COLOURS)]


def predicted_classes(head: SavedHead, probabilities: HeadOutput) -> list[int]:
    """Return the most probable class or, for a multi-label head, all that pass the threshold."""
    if head.network.shape.multilabel:
        return np.flatnonzero(probabilities >= MULTILABEL_THRESHOLD).tolist()
    return [int(probabilities.argmax())]


class PredictionOverlay:
    """Draws the frames of the overlay video. Its timelines fill as the video goes on, so none waits for a later frame.

    Attributes:
        size: The width and height of what it draws.
    """

    def __init__(self, heads: Mapping[str, SavedHead], first_image: RGBImage, frame_count: int) -> None:
        self._segmenters = [name for name, head in heads.items() if head.segments]
        self._classifiers = {name: head for name, head in heads.items() if not head.segments}
        self._frame_count = frame_count
        height = int(np.clip(WIDTH * first_image.shape[0] / first_image.shape[1], 2, 2 * WIDTH))
        self._image_height = height // 2 * 2  # H.264 needs an even height
        self._timelines = {
            name: np.full((TIMELINE_HEIGHT, WIDTH, 3), TIMELINE_BACKGROUND, np.uint8)
            for name, head in self._classifiers.items()
            if not head.network.shape.multilabel
        }
        below_image = TEXT_HEIGHT * len(self._classifiers) + TIMELINE_HEIGHT * len(self._timelines)
        self.size = WIDTH, self._image_height + below_image

    def draw(self, number: int, frame: PredictedFrame) -> RGBImage:
        """Return frame `number` with its masks, and below it each classifier's text and timeline.

        A frame that is outside the body is blank, and leaves a gap in the timelines.
        """
        rows = [self._image_of(frame)]
        for name, head in self._classifiers.items():
            if frame.is_outside:
                rows.append(_text_row(f"{name}:"))
            else:
                classes = predicted_classes(head, frame.outputs[name])
                class_names = ", ".join(head.classes[index] for index in classes)
                rows.append(_text_row(f"{name}: {class_names or 'none'}"))
                if name in self._timelines:
                    start = WIDTH * number // self._frame_count
                    end = max(WIDTH * (number + 1) // self._frame_count, start + 1)
                    self._timelines[name][:, start:end] = COLOURS[classes[0] % len(COLOURS)]
            if name in self._timelines:
                rows.append(self._timelines[name])
        return np.vstack(rows)

    def _image_of(self, frame: PredictedFrame) -> RGBImage:
        if frame.is_outside:
            return _text_row("Outside the body", self._image_height)
        image = resize(frame.image, WIDTH, self._image_height)
        for name in self._segmenters:
            blend_mask(image, frame.outputs[name])
        return image


def blend_mask(image: RGBImage, mask: HeadOutput) -> None:
    """Tint an image in place with the colours of a mask's classes. Class 0 is left as it is."""
    height, width = image.shape[:2]
    classes = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST)
    colours = cv2.applyColorMap(classes, COLOUR_OF_CLASS[:, None])
    tinted = cv2.addWeighted(image, 1 - MASK_OPACITY, colours, MASK_OPACITY, 0)
    cv2.copyTo(tinted, classes, image)


def _text_row(text: str, height: int = TEXT_HEIGHT) -> RGBImage:
    row = np.zeros((height, WIDTH, 3), np.uint8)
    cv2.putText(row, text, (8, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255))
    return row
