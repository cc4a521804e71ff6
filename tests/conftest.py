import os
from pathlib import Path

import pytest

# The tests run in several processes, whose BLAS threads would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's data, which sits beside the checkout and is never committed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the reference data are not in ../shared/data")
    return folder
