"""What further heads add to the latency of `lemon predict`.

python benchmarks/prediction.py DIR    DIR is the output of `lemon evaluate dinov2-small` on cholect50-challenge-val
"""

import statistics
import sys
import tempfile
from pathlib import Path

import lemonkit
from common import print_header, print_row, real_data

ROUNDS = 5


def main(evaluated: Path) -> None:
    heads = [evaluated / f"heads/cholect50-challenge-val/{task}-linear" for task in ("phase", "tool", "verb")]
    video, latencies = real_data() / "videos/endoscopic/cholec25.mp4", {1: [], 3: []}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(ROUNDS):
            for count, own in latencies.items():
                own.append(
                    lemonkit.predict("dinov2-small", video, heads[:count], scratch, overlay=False).median_latency
                )
    one, three = map(statistics.median, latencies.values())
    print_header("One linear head, ms a frame", "Three", "Added")
    print_row([f"{one:.1f}", f"{three:.1f}", f"{three / one - 1:+.1%}"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
