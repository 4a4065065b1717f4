import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real footage. It may not be redistributed, so it is not part of the project."""
    folder = Path(os.environ.get("LEMON_TEST_DATA", ""), "videos")
    if "LEMON_TEST_DATA" not in os.environ or not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LEMON_TEST_DATA does not name the real test data")
    return folder.parent.resolve()
