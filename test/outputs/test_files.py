import errno
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import lock_output, write_atomically


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def write_in_other_thread(path, text):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(write_text, path, text).result()


def test_write_keeps_symbolic_link_and_permissions(tmp_path):
    target, link = tmp_path / "data" / "target", tmp_path / "link.txt"
    link.symlink_to(target)
    write_text(link, "first")
    target.chmod(0o640)
    write_text(link, "second")
    assert link.is_symlink() and target.read_text() == "second"
    assert target.stat().st_mode & 0o777 == 0o640
    assert set(tmp_path.rglob("*")) == {link, target, target.parent}


def test_write_refuses_special_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        write_text(pipe, "text")
    assert pipe.is_fifo()


def test_failed_write_names_path_and_keeps_previous_content(tmp_path):
    write_text(path := tmp_path / "scores.json", "previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write {path}") as raised:
            write_text(path, "x" * 2**21)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert path.read_text() == "previous" and list(tmp_path.iterdir()) == [path]


def test_next_write_removes_partial_file_of_killed_writer(tmp_path):
    script = (
        "import os, sys; from isovist_wm_ros.files import write_atomically\n"
        "with write_atomically(sys.argv[1]) as path: path.write_text('x'); os.kill(os.getpid(), 9)"
    )
    path = tmp_path / "output.txt"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert not path.exists() and list(tmp_path.rglob(path.name))
    write_text(path, "complete")
    assert list(tmp_path.iterdir()) == [path]


def test_lock_excludes_other_writers_of_same_file_only(tmp_path):
    path, link = tmp_path / "output", tmp_path / "link"
    link.symlink_to(path)
    with lock_output(path):
        write_text(path, "holder")
        write_in_other_thread(tmp_path / "sibling", "other")
        with pytest.raises(InputError, match="another run is writing"):
            write_in_other_thread(link, "other")
        assert path.read_text() == "holder"
    write_in_other_thread(path, "other")
    assert path.read_text() == "other"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_worker_does_not_keep_directory_lock(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2, timeout=60)
    with lock_output(tmp_path):
        with ThreadPoolExecutor(1) as executor, pytest.raises(InputError, match="another run"):
            executor.submit(lock_output(tmp_path).__enter__).result()
        worker = context.Process(target=lambda: (barrier.wait(), barrier.wait()))
        worker.start()
    barrier.wait()
    with lock_output(tmp_path):
        barrier.wait()
    worker.join()
    assert worker.exitcode == 0
