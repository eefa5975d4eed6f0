"""Threads that read and write beside the model's, with a bounded amount of pending work."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")


class WriterThread(ThreadPoolExecutor):
    """Runs calls in order. A later `enqueue` or `wait_for_calls` raises a call's exception."""

    def __init__(self, capacity: int) -> None:
        super().__init__(max_workers=1)
        self._capacity, self._pending = capacity, deque[Future[object]]()

    def enqueue(self, function: Callable[..., object], *arguments: Any) -> None:
        self._pending.append(self.submit(function, *arguments))
        if len(self._pending) > self._capacity:
            self._pending.popleft().result()

    def wait_for_calls(self) -> None:
        while self._pending:
            self._pending.popleft().result()


@contextmanager
def read_ahead(items: Generator[Item, None, None]) -> Iterator[Iterator[Item]]:
    """Yield an iterator over `items`, whose next one a thread computes. `items` is then closed."""

    def iterate_items() -> Iterator[Item]:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item

    with closing(items), ThreadPoolExecutor(max_workers=1) as executor:
        yield iterate_items()
