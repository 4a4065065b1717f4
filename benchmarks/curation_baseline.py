"""Curates as a researcher's plain script would, with torchcodec, RapidOCR's detector and DINOv2. It is the peer.

    python benchmarks/curation_baseline.py INPUT_FOLDER OUTPUT_FOLDER

It samples a frame a second, paints out text, and stores JPEGs and embeddings. It does less than lemonkit: it finds no
field of view and no inset, rejects no frame, and selects none.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from numpy.typing import NDArray
from rapidocr import RapidOCR
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

SHORT_SIDE = 480
EMBEDDER = "vit_small_patch14_reg4_dinov2.lvd142m"
EMBEDDER_SIDE = 224
BATCH_SIZE = 8

BGRImage = NDArray[np.uint8]


def read_frames(path: Path) -> Iterator[BGRImage]:
    """Yield an image, or a video's frames at one a second, shrunk to the short side."""
    if path.suffix == ".jpg":
        yield cv2.imread(str(path))
        return
    header = VideoDecoder(path, seek_mode="approximate").metadata
    scale = min(1, SHORT_SIDE / min(header.height, header.width))
    size = (round(scale * header.height), round(scale * header.width))
    decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=0, transforms=[Resize(size)])
    for time in np.arange(decoder.metadata.begin_stream_seconds, decoder.metadata.end_stream_seconds):
        yield cv2.cvtColor(decoder.get_frame_played_at(time).data.numpy(), cv2.COLOR_RGB2BGR)


def paint_out_text(image: BGRImage, detector: RapidOCR) -> BGRImage:
    """Fill in black the lines that the detector finds."""
    lines = detector(image).boxes
    if lines is not None:
        cv2.fillPoly(image, lines.astype(np.int32), (0, 0, 0))
    return image


@torch.inference_mode()
def embed(images: list[BGRImage], model: torch.nn.Module) -> NDArray[np.float16]:
    """Return DINOv2's class token of each image, computed in bf16 where the processor has that."""
    small = np.stack(
        [cv2.resize(image, (EMBEDDER_SIDE, EMBEDDER_SIDE), interpolation=cv2.INTER_AREA) for image in images]
    )
    pixels = torch.from_numpy(small).flip(3) / 255
    normalised = (pixels - torch.tensor(model.pretrained_cfg["mean"])) / torch.tensor(model.pretrained_cfg["std"])
    with torch.autocast("cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))):
        return model(normalised.permute(0, 3, 1, 2)).half().numpy()


def main() -> None:
    """Curate the files under the input folder."""
    inputs, output = map(Path, sys.argv[1:])
    output.mkdir()
    model = timm.create_model(EMBEDDER, pretrained=True, img_size=EMBEDDER_SIDE).eval()
    # By default RapidOCR would enlarge each frame, and take longer.
    detector = RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.use_cls": False,
            "Global.use_rec": False,
            "Det.limit_side_len": 32,
        }
    )
    files = sorted(path for path in inputs.rglob("*") if path.is_file())
    images = (paint_out_text(frame, detector) for path in files for frame in read_frames(path))
    embeddings = []
    while batch := list(islice(images, BATCH_SIZE)):
        for image, embedding in zip(batch, embed(batch, model), strict=True):
            cv2.imwrite(str(output / f"{len(embeddings)}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 90])
            embeddings.append(embedding)
    np.save(output / "embeddings.npy", np.stack(embeddings))


if __name__ == "__main__":
    main()
