"""Gathers the helpers for files, images, tables and messages that plugins may use. It does not import torch."""

from lemonkit._io.batching import batched
from lemonkit._io.files import UnusableFileError, atomic, list_files, locked, read_json, write_json
from lemonkit._io.folder_search import FolderSearch, report_other_files
from lemonkit._io.folders import EXPORT_MANIFEST
from lemonkit._io.hashing import content_key, key_of, verify_weights
from lemonkit._io.images import (
    IMAGE_SUFFIXES,
    Boxes,
    RGBImage,
    as_boxes,
    as_rgb,
    bounding_slices,
    image_header,
    paint_boxes_black,
    read_image,
    resize,
)
from lemonkit._io.mask_files import read_mask, read_mask_palette
from lemonkit._io.options import Options, added_option
from lemonkit._io.phase_files import PHASE_NAMES, PhaseFile, parse_whole_number, read_phases
from lemonkit._io.progress import ProgressBar, format_count, notice, progress_bar
from lemonkit._io.tables import (
    UNLABELLED,
    PathMatcher,
    alphanumeric_key,
    case_key,
    fold_case,
    posix_path,
    read_json_as,
    read_records,
    read_table_text,
    strip_decimal_point,
)
from lemonkit._io.tables.case_headings import PATIENT_WORDS
from lemonkit._io.tables.cases import ColumnChoices, read_case_table
from lemonkit._io.timestamps import parse_seconds
from lemonkit._io.video_decoding import FrameStream, call_decoder, stream_from_decoder, stream_in_process
from lemonkit.errors import LemonError, first_line, suggestion
