import shutil
from pathlib import Path

import pytest


@pytest.fixture
def version1(tmp_path):
    """A directory of files that commit 599e6e6 wrote, with the outputs that it computed."""
    shutil.unpack_archive(Path(__file__).with_name("version1.tar.xz"), tmp_path, filter="data")
    return tmp_path
