"""The rules that every command applies to its output files before it starts work."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from glob import escape
from os import W_OK, access
from pathlib import Path
from typing import NamedTuple

from isovist_wm_ros.errors import InputError
from isovist_wm_ros.files import expand_user_path, lock_output, resolve_symlinks


class OutputFormat(NamedTuple):
    description: str  # completes the sentence "the file is not ..."
    matches: Callable[[Path], bool]  # whether the contents of a non-empty file have this format


@contextmanager
def reserve_outputs(
    *outputs: tuple[Path | None, OutputFormat], inputs: Sequence[Path] = ()
) -> Iterator[None]:
    """Check and lock each output path that is not None, for the duration of the block.

    Raises InputError if a write would replace an input, a file inside an input, a file in another
    format or another of `outputs`, or if another run holds the lock.
    """
    paths: dict[Path, Path] = {}  # as given, by target
    for path, output_format in outputs:
        if path is not None:
            _check_replaceable(path, output_format, inputs)
            if (target := resolve_symlinks(path)) in paths:
                raise InputError(f"{path} is given for two outputs. Choose two names")
            paths[target] = path
    with ExitStack() as stack:
        for target, path in paths.items():
            stack.enter_context(lock_output(path))
            # Version 0.1 gave its partial directories random names, which no lock covers.
            for partial_path in target.parent.glob(f".partial-{'?' * 8}/{escape(target.name)}"):
                shutil.rmtree(partial_path.parent, ignore_errors=True)
        yield


def list_input_paths(sources: Iterable[str], model: str | None = None) -> list[Path]:
    """Return the files and directories that source arguments and a checkpoint's name refer to."""
    from isovist_wm_ros.datasets.settings import list_source_files

    paths = []
    for source in sources:
        paths.append(Path(source))
        with suppress(InputError):  # the source's reader reports a missing file
            paths += list_source_files(source)
    if model:
        from isovist_wm_ros.model.checkpoint import locate_checkpoint

        paths.append(locate_checkpoint(model))
    return paths


def check_outside_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `path` is one of `inputs` or inside one, through any kind of link."""
    target = resolve_symlinks(path)
    link_directory = resolve_symlinks(path.parent)
    directories = {*target.parents, link_directory, *link_directory.parents}
    for input_path in filter(Path.exists, map(expand_user_path, inputs)):
        if target.exists() and target.samefile(input_path):
            raise InputError(f"{path} is a source of this command. Choose another output")
        if any(directory.samefile(input_path) for directory in filter(Path.exists, directories)):
            raise InputError(f"{path} is inside the source {input_path}. Choose another output")


def _check_replaceable(path: Path, output_format: OutputFormat, inputs: Sequence[Path]) -> None:
    target = resolve_symlinks(path)
    if not target.exists():
        return
    check_outside_inputs(path, inputs)
    if not target.is_file():
        raise InputError(f"{path} exists and is not a regular file. Choose another name")
    if not access(target, W_OK):
        raise InputError(f"{path} is write-protected. Choose another name")
    if target.stat().st_size and not output_format.matches(target):
        raise InputError(
            f"{path} exists and is not {output_format.description}, so it is not replaced. "
            "Choose another name, or remove the file"
        )
