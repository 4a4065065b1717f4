"""Fast video reading, clustering and augmentation on NumPy arrays.

`video`, `cluster` and `views` each wrap one Rust crate: `lemon-video`, `lemon-cluster` and `lemon-image`.

Sizes are (width, height). Times are seconds from the first frame. Every call releases the GIL and
answers to Ctrl-C. Bad arguments raise ValueError.
"""

from lemon_core._native import HAS_VIDEO, VideoError
from lemon_core.cluster import (
    Hierarchy,
    KMeans,
    deduplicate,
    default_levels,
    hierarchical_kmeans,
    kmeans,
    representatives,
)
from lemon_core.video import (
    DamagedVideoWarning,
    FileParts,
    Frame,
    FrameIterator,
    VideoContents,
    VideoInfo,
    frames_at,
    probe,
    sample_frames,
    scan,
    storyboard,
    stream_frames,
)
from lemon_core.views import View, ViewPlan, multi_crop, plan_views, render_view

__all__ = [
    "HAS_VIDEO",
    "DamagedVideoWarning",
    "FileParts",
    "Frame",
    "FrameIterator",
    "Hierarchy",
    "KMeans",
    "VideoContents",
    "VideoError",
    "VideoInfo",
    "View",
    "ViewPlan",
    "deduplicate",
    "default_levels",
    "frames_at",
    "hierarchical_kmeans",
    "kmeans",
    "multi_crop",
    "plan_views",
    "probe",
    "render_view",
    "representatives",
    "sample_frames",
    "scan",
    "storyboard",
    "stream_frames",
]
