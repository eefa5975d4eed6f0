"""One executor interface for local worker processes and Dask clusters."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

from isovist_wm_ros.errors import ExecutionError, InputError

Job = TypeVar("Job")
Result = TypeVar("Result")

DASK_WORKER_TIMEOUT_S = 30.0
_MAX_THREAD_COUNT = 4  # further threads would only wait for the GIL


def get_core_count() -> int:
    """Return the number of cores that this process may use, which a container can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_executor(
    workers: int | None = None, scheduler: str | None = None
) -> AbstractContextManager[Executor]:
    """Return an executor on the Dask `scheduler`, or on `workers` processes (default: per core).

    The context raises ExecutionError if a worker is killed or the scheduler has no workers.
    """
    if scheduler:
        return _open_dask_executor(scheduler)
    return _open_local_executor(workers or get_core_count())


def map_jobs(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yield `function(job)` for each job, in order. `function` and `jobs` must be picklable."""
    with open_executor(workers, scheduler) as executor:
        yield from executor.map(function, jobs)


def map_stream(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield `function(job)` in order, from threads, consuming `jobs` only as threads finish."""
    thread_count, pending = min(get_core_count(), _MAX_THREAD_COUNT), deque[Future[Result]]()
    with ThreadPoolExecutor(thread_count) as executor:
        for job in jobs:
            pending.append(executor.submit(function, job))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _open_local_executor(worker_count: int) -> Iterator[Executor]:
    executor: Executor
    if worker_count == 1:
        executor = ThreadPoolExecutor(1)
    else:  # spawn, because fork would copy the ray caster's locks without its threads
        context = multiprocessing.get_context("spawn")
        executor = ProcessPoolExecutor(worker_count, context, initializer=_initialize_worker)
    try:
        yield executor
    except BrokenExecutor as error:
        raise ExecutionError(
            "a worker was killed, perhaps for lack of memory. "
            "Repeat the command with fewer --workers"
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _open_dask_executor(scheduler: str) -> Iterator[Executor]:
    import distributed

    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler responds at {scheduler} ({error}). Start one with "
            "`dask scheduler` and workers with `dask worker ADDRESS`, or omit --scheduler"
        ) from error
    executor, has_ended = client.get_executor(pure=False), threading.Event()

    def cancel_jobs_without_workers() -> None:
        """Dask itself waits for workers indefinitely, also after the last one has left."""
        with suppress(distributed.TimeoutError, OSError):  # OSError: the scheduler has stopped
            while not has_ended.wait(1.0):
                client.wait_for_workers(1, timeout=DASK_WORKER_TIMEOUT_S)
        if not has_ended.is_set():
            has_ended.set()
            executor.shutdown(wait=False)

    with client:
        threading.Thread(target=cancel_jobs_without_workers, daemon=True).start()
        try:
            yield executor
        except distributed.KilledWorker as error:
            raise ExecutionError(
                "Dask workers were killed repeatedly, perhaps for lack of memory. "
                "Raise their --memory-limit and repeat the command"
            ) from error
        except CancelledError as error:
            raise ExecutionError(
                f"the Dask scheduler at {scheduler} has stopped, or has had no worker for "
                f"{DASK_WORKER_TIMEOUT_S:g} s. Start one with `dask worker {scheduler}`"
            ) from error
        finally:
            has_ended.set()


def _initialize_worker() -> None:
    """Make this process exit without a traceback on SIGINT, and when its parent exits."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
