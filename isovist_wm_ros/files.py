"""Path arguments, output locks and atomic writes."""

import fcntl
import hashlib
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from isovist_wm_ros.errors import InputError

# The descriptor of each lock that this process holds, by output path and thread identifier.
_lock_descriptors: dict[tuple[Path, int], int] = {}


def expand_user_path(path: str | Path) -> Path:
    """Expand `~`, which no shell has expanded after `:=`, in YAML or in a service request."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for unknown users)


def resolve_symlinks(path: str | Path) -> Path:
    """Return the absolute path without `~` or symbolic links. The path need not exist."""
    return Path(os.path.realpath(expand_user_path(path)))  # Path.resolve raises for a link cycle


def resolve_source_paths(name: str) -> list[Path]:
    """Return one existing path, or both of FIRST+SECOND. A file name may contain a plus sign."""
    names = [name]
    if not expand_user_path(name).exists():
        pairs = (
            [name[: plus.start()], name[plus.end() :]] for plus in re.finditer(r"\+(?=.)", name)
        )
        names = next((pair for pair in pairs if expand_user_path(pair[0]).is_file()), names)
    paths = [expand_user_path(part) for part in names]
    if not paths[-1].exists():
        raise InputError(f"{paths[-1]} does not exist")
    return paths


@contextmanager
def lock_output(path: str | Path) -> Iterator[None]:
    """Hold an exclusive lock on an output file or an existing output directory.

    Raises InputError if another process or thread holds it; the same thread may lock it again.
    Partial files that a killed writer of `path` left are removed.
    """
    target = resolve_symlinks(path)
    key = target, threading.get_ident()
    if key in _lock_descriptors:
        yield
        return
    with ExitStack() as stack:
        try:
            if target.is_dir():  # locked directly, since its parent may be read-only
                descriptor = _open_locked(stack, target, os.O_RDONLY)
            else:
                with _report_write_errors(path):
                    descriptor = _lock_partial_directory(stack, _get_partial_directory(target))
        except BlockingIOError:
            raise InputError(
                f"another run is writing {path}. Wait until it ends, or choose another output"
            ) from None
        _lock_descriptors[key] = descriptor
        stack.callback(_lock_descriptors.pop, key, None)
        yield


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `path` if the block succeeds.

    The block creates a file or a directory there. If `path` is a symbolic link, its target is
    replaced. An existing file keeps its permissions. An OSError, such as a full disk, names `path`.
    """
    target = resolve_symlinks(path)
    if target.exists() and not target.is_file():
        raise InputError(f"{path} exists and is not a regular file. Choose another name")
    with (
        lock_output(path),
        _report_write_errors(path),
        TemporaryDirectory(dir=_get_partial_directory(target)) as directory,
    ):
        temporary_path = Path(directory) / Path(path).name
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
        if target.exists():
            status = target.stat()
            with suppress(PermissionError):  # only root may assign a file to another user
                os.chown(temporary_path, status.st_uid, status.st_gid)
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


@contextmanager
def _report_write_errors(path: str | Path) -> Iterator[None]:
    """Name `path` in an OSError, which otherwise names a temporary file or no file."""
    try:
        yield
    except OSError as error:
        message = f"cannot write {path}: {error.strerror or error}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from error


def _get_partial_directory(target: Path) -> Path:
    """Return the hidden directory beside `target` that holds its lock file and partial files."""
    return target.with_name(f".partial-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}")


def _lock_partial_directory(stack: ExitStack, directory: Path) -> int:
    """Create, lock and empty `directory`, and return the descriptor. `stack` removes it."""
    lock_path = directory / "lock"
    directory.parent.mkdir(parents=True, exist_ok=True)
    while True:  # the previous holder may remove the directory or the file between these calls
        with suppress(FileExistsError):
            directory.mkdir()
        if directory.is_symlink():
            raise InputError(f"{directory} is a symbolic link. Remove it")
        with suppress(FileNotFoundError):
            descriptor = _open_locked(stack, lock_path, os.O_RDWR | os.O_CREAT)
            if os.path.samestat(os.fstat(descriptor), lock_path.stat()):
                break
    stack.callback(_remove_lock_file, lock_path)
    for abandoned_directory in set(directory.iterdir()) - {lock_path}:
        shutil.rmtree(abandoned_directory, ignore_errors=True)
    return descriptor


def _open_locked(stack: ExitStack, path: Path, flags: int) -> int:
    """Return a locked descriptor that `stack` closes, or raise BlockingIOError."""
    descriptor = os.open(path, flags, 0o666)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return descriptor


def _remove_lock_file(lock_path: Path) -> None:
    lock_path.unlink(missing_ok=True)
    with suppress(OSError):  # the next holder has already created its lock file
        lock_path.parent.rmdir()


def _close_inherited_locks() -> None:
    """Prevent a forked data loader that outlives a killed run from holding that run's locks."""
    while _lock_descriptors:
        os.close(_lock_descriptors.popitem()[1])


os.register_at_fork(after_in_child=_close_inherited_locks)
