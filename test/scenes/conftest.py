import pytest
from world_builder import write_sdf

from isovist_wm_ros.scenes import load_scene


@pytest.fixture
def load_world(tmp_path):
    """A function that returns the scene of an SDF world with the given content."""
    return lambda content: load_scene(
        write_sdf(tmp_path / "worlds" / "a.world", f"<world name='w'>{content}</world>")
    )
