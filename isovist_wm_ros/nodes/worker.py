"""The thread that owns a node's state, and the bounded queues that feed it."""

import itertools
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

Job = Callable[[], object]


class Worker(threading.Thread):
    """Runs all queued jobs in order of arrival, then `step` once, and repeats.

    A job only stores a message. The slow work is in `step`, which therefore always sees the newest
    input. `step` returns whether it has more work.
    """

    def __init__(self, step: Callable[[], bool]) -> None:
        super().__init__(daemon=True)
        self.error: Exception | None = None  # what ended the thread
        self._step = step
        self._queues: defaultdict[str, deque[tuple[int, Job]]] = defaultdict(deque)
        self._sequence_numbers = itertools.count()
        self._lock = threading.Lock()
        self._has_work = threading.Event()
        self._is_stopping = False
        self._step_start_s: float | None = None

    @property
    def step_age_s(self) -> float:
        """How long the current step, with its jobs, has run; 0 while the thread is idle."""
        start_s = self._step_start_s
        return 0.0 if start_s is None else time.monotonic() - start_s

    def submit(self, job: Job, queue_name: str, capacity: int | None) -> bool:
        """Queue `job`; return whether the queue was full, so that its oldest job was dropped."""
        with self._lock:
            queue = self._queues[queue_name]
            if is_full := len(queue) == capacity:
                queue.popleft()
            queue.append((next(self._sequence_numbers), job))
        self.wake()
        return is_full

    def wake(self) -> None:
        self._has_work.set()

    def stop(self) -> None:
        """End the thread after the current step."""
        self._is_stopping = True
        self.wake()

    def run(self) -> None:
        try:
            while self._has_work.wait():
                self._has_work.clear()
                if self._is_stopping:
                    return
                self._step_start_s = time.monotonic()
                for job in self._take_jobs():
                    job()
                if self._step():
                    self.wake()
                self._step_start_s = None
        except Exception as error:  # the main thread raises it again
            self.error = error

    def _take_jobs(self) -> list[Job]:
        with self._lock:
            entries = sorted(itertools.chain.from_iterable(self._queues.values()))
            self._queues.clear()
        return [job for _, job in entries]
