import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    """The directory of public data sets, which is not part of the repository."""
    directory = os.environ.get("DUALBENCH_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set DUALBENCH_DATA to the directory of public data sets")
    return Path(directory)
