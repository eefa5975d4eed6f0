from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Real cities, worlds and bags. They are kept beside the checkout, not in it."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"no real data at {directory}")
    return directory
