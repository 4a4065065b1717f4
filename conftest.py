import gc
import os
from pathlib import Path

import pytest


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Workers that each took every core would spend their time waiting for each other."""
    os.environ["OMP_NUM_THREADS"] = str(max(1, min((os.cpu_count() or 1) // len(specs), 4)))


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left to finish alone."""
    longest = ["test_real_footage", "test_demo", "test_distributed", "test_yolo", "test_privacy", "test_manual"]
    items.sort(key=lambda item: longest.index(item.path.stem) if item.path.stem in longest else len(longest))


def pytest_collection_finish():
    """Spare the garbage collector from searching, again and again, all that torch and the others have imported."""
    gc.freeze()


def pytest_unconfigure():
    """What stays frozen is never freed, which onnx would report at length as a leak."""
    gc.unfreeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real footage. It may not be redistributed, so it is not part of the project."""
    folder = Path(os.environ.get("LEMON_TEST_DATA", ""), "videos")
    if "LEMON_TEST_DATA" not in os.environ or not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LEMON_TEST_DATA does not name the real test data")
    return folder.parent.resolve()
