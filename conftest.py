import os
from pathlib import Path

import pytest

# Read when torch is imported. Libraries that each take every core would spend their time waiting for each other.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // int(workers)))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real footage. It may not be redistributed, so it is not part of the project."""
    folder = Path(os.environ.get("LEMON_TEST_DATA", ""), "videos")
    if "LEMON_TEST_DATA" not in os.environ or not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LEMON_TEST_DATA does not name the real test data")
    return folder.parent.resolve()
