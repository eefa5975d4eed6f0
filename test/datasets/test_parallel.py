import os

import pytest

from isovist_wm_ros import parallel
from isovist_wm_ros.errors import ExecutionError

CLUSTER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}


def test_killed_local_worker_raises_execution_error():
    with pytest.raises(ExecutionError, match="fewer --workers"):
        list(parallel.map_jobs(os._exit, [1], workers=2))


@pytest.mark.parametrize("method", ["map", "submit"])
def test_dask_scheduler_without_workers_times_out(method, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(parallel, "DASK_WORKER_TIMEOUT_S", 0.2)
    with (
        LocalCluster(n_workers=0, **CLUSTER_OPTIONS) as cluster,
        pytest.raises(ExecutionError, match="dask worker"),
        parallel.open_executor(scheduler=cluster.scheduler_address) as executor,
    ):
        list(executor.map(abs, [1, 2])) if method == "map" else executor.submit(abs, 1).result()


def test_killed_dask_worker_raises_execution_error():
    import dask
    from distributed import LocalCluster

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, **CLUSTER_OPTIONS) as cluster,
        pytest.raises(ExecutionError, match="--memory-limit"),
    ):
        list(parallel.map_jobs(os._exit, [1], scheduler=cluster.scheduler_address))
