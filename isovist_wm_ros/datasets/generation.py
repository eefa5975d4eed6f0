"""Parallel, resumable generation of a dataset from scenes and recordings."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from isovist_wm_ros.archive import compute_checksum
from isovist_wm_ros.datasets.bag_source import write_bag_shards
from isovist_wm_ros.datasets.dataset import Dataset
from isovist_wm_ros.datasets.manifest import read_model, write_model
from isovist_wm_ros.datasets.settings import DatasetSettings, expand_sources, list_source_files
from isovist_wm_ros.datasets.staging import Provenance, SourceFingerprint, StagedSource, StagingArea
from isovist_wm_ros.errors import FileFormatError
from isovist_wm_ros.files import lock_output
from isovist_wm_ros.parallel import open_executor
from isovist_wm_ros.recordings import Recording, is_recording

if TYPE_CHECKING:
    from isovist_wm_ros.datasets.scene_source import ShardJob

ProgressCallback = Callable[[int, int], None]  # (finished jobs, jobs submitted so far)


def generate_dataset(
    sources: Sequence[str | Path],
    output_directory: str | Path,
    settings: DatasetSettings,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = lambda finished_count, total_count: None,
) -> Dataset:
    """Write and return a dataset, or finish the one that an equal call left unfinished."""
    names = expand_sources([str(source) for source in sources])
    provenance = Provenance(
        settings=settings, sources=[SourceFingerprint.from_source(name) for name in names]
    )
    staging = StagingArea(Path(output_directory).resolve())
    staging.output_directory.mkdir(parents=True, exist_ok=True)
    with lock_output(staging.output_directory):
        staging.prepare(provenance, overwrite)
        with open_executor(workers, scheduler) as executor:
            _run_jobs(executor, names, settings, staging, progress)
        staging.publish(provenance)
    return Dataset(staging.output_directory)


def _run_jobs(
    executor: Executor,
    names: list[str],
    settings: DatasetSettings,
    staging: StagingArea,
    progress: ProgressCallback,
) -> None:
    """Run one job per source, and one per shard that a source's job returns."""
    pending: set[Future] = {
        executor.submit(_prepare_source, name, index, settings, staging)
        for index, name in enumerate(names)
    }
    finished_count = 0
    try:
        while pending:
            progress(finished_count, finished_count + len(pending))
            finished, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in finished:
                pending.update(executor.submit(job.run) for job in future.result() or ())
            finished_count += len(finished)
    finally:
        for future in pending:
            future.cancel()
    progress(finished_count, finished_count)


def _prepare_source(
    name: str, source_index: int, settings: DatasetSettings, staging: StagingArea
) -> list[ShardJob]:
    """Write a source's StagedSource file, and return the jobs for its missing shards."""
    source_path, shards_directory = staging.get_source_path(source_index), staging.shards_directory
    staged = None
    with suppress(FileFormatError):  # raised unless an earlier run has prepared this source
        staged = read_model(source_path, StagedSource)
    staged_shards = [shards_directory / name for name in staged.shards] if staged else []
    # A scene file is loaded again, since a mesh or a model that it refers to may have changed.
    is_scene_file = bool(list_source_files(name)) and not is_recording(name)
    if staged and not is_scene_file and all(map(Path.exists, staged_shards)):
        return []

    jobs: list[ShardJob] = []
    if is_recording(name):
        bag = Recording(name, settings.scan_settings, settings.topic, settings.estimate_poses)
        shard_names, notes = write_bag_shards(bag, source_index, settings, shards_directory)
        source = StagedSource(name=_format_source_name(name), notes=notes, shards=shard_names)
    else:
        # Imported here, because a bare install lacks the ray caster.
        from isovist_wm_ros.datasets.scene_source import plan_shard_jobs
        from isovist_wm_ros.scenes import load_scene

        scene = load_scene(name, plain=settings.plain)
        scene.thread_count = 1  # each core already runs a worker
        jobs = plan_shard_jobs(scene, source_index, settings, shards_directory)
        source = StagedSource(
            name=_format_source_name(name),
            attribution=scene.attribution,
            notes=scene.import_report.format_warnings(),
            import_report=scene.import_report.to_dict(),
            shards=[job.directory.name for job in jobs],
            scene_checksum=compute_checksum({"xyz": scene.vertices, "faces": scene.triangles}),
        )
        if staged and staged.scene_checksum not in (None, source.scene_checksum):
            for directory in filter(Path.exists, staged_shards):
                shutil.rmtree(directory)
    write_model(source_path, source)

    jobs = [job for job in jobs if not job.directory.exists()]
    if len(jobs) == 1:  # saves sending the scene to another worker
        jobs.pop().run()
    return jobs


def _format_source_name(name: str) -> str:
    """Return `name` with only the last two components of each path; the rest is host-specific."""
    name = os.fsencode(name).decode(errors="backslashreplace")  # a path need not be UTF-8
    return "+".join(str(Path(*Path(part).parts[-2:])) for part in name.split("+"))
