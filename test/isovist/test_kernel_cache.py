import os
import shutil
import subprocess
import sys

from isovist_wm_ros.isovist import jit

CALLER = """
from isovist_wm_ros import middle
from isovist_wm_ros.jit_copy.jit import compile_kernel

@compile_kernel
def get_value():
    return middle.VALUE

print(get_value(), len(get_value.stats.cache_hits))
"""


def test_cache_is_invalidated_by_an_indirect_import_only(tmp_path):
    package = tmp_path / "isovist_wm_ros"
    (package / "jit_copy").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "jit_copy")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    (package / "middle.py").write_text("from isovist_wm_ros.constants import VALUE\n")

    def run_caller(name, value):
        (package / f"{name}.py").write_text(f"VALUE = {value}\n")
        command = [sys.executable, "-B", "-c", "import isovist_wm_ros.caller"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_caller("constants", 1) == ["1", "0"]
    assert run_caller("unrelated", 5) == ["1", "1"]
    assert run_caller("constants", 2) == ["2", "0"]
