"""Services that the worker thread answers between scans, so that no callback blocks."""

import concurrent.futures
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import QoSProfile
from rclpy.task import Future

from isovist_wm_ros.errors import IsovistError
from isovist_wm_ros.nodes.base import WorkerNode

MAX_PENDING_CALLS = 64
_SERVICE_QOS = QoSProfile(depth=400)  # DDS silently overwrites requests and responses beyond this

# A handler fills the response or raises IsovistError. A long one is a generator: it yields None
# to let a scan be processed, or a future to wait for another thread.
HandlerParts = Iterator[concurrent.futures.Future | None]
ServiceHandler = Callable[[Any, Any], HandlerParts | None]


class _Call(NamedTuple):
    parts: HandlerParts
    response: Any
    completion: Future


class ServiceQueue:
    """Services whose calls run in order of arrival. Responses have `success` and `message`."""

    def __init__(self, node: WorkerNode) -> None:
        self._node = node
        self._callback_group = ReentrantCallbackGroup()  # a pending call must not block others
        self._calls: deque[_Call] = deque()  # the executor thread appends; the worker thread pops
        self._awaited: concurrent.futures.Future | None = None
        self._is_closed = False
        node.stop_callbacks.append(self._close)

    def add_service(self, service_type: type, name: str, handler: ServiceHandler) -> None:
        def run_handler(request: Any, response: Any) -> HandlerParts:
            yield from handler(request, response) or ()

        async def on_request(request: Any, response: Any) -> Any:
            if len(self._calls) >= MAX_PENDING_CALLS:
                response.message = f"busy: {MAX_PENDING_CALLS} calls are pending; try again later"
                return response
            call = _Call(run_handler(request, response), response, Future())
            self._calls.append(call)
            if self._is_closed:
                self._close()
            self._node.worker.wake()
            await call.completion
            return response

        self._node.create_service(
            service_type,
            name,
            on_request,
            qos_profile=_SERVICE_QOS,
            callback_group=self._callback_group,
        )

    def advance(self) -> bool:
        """Run one part of the oldest call; return whether more can run without waiting."""
        if not self._calls or (self._awaited and not self._awaited.done()):
            return False
        self._awaited = None
        try:
            self._awaited = next(self._calls[0].parts)
        except StopIteration:
            self._complete_call(error_message="")
        except (IsovistError, OSError) as error:
            self._complete_call(str(error))
        if self._awaited:
            self._awaited.add_done_callback(lambda _: self._node.worker.wake())
        return bool(self._calls)

    def _close(self) -> None:
        """Finish a call that is running on another thread, and fail all others."""
        self._is_closed = True
        if self._awaited:
            concurrent.futures.wait([self._awaited])
            self.advance()
        while self._calls:
            self._complete_call(f"{self._node.get_name()} is shutting down")

    def _complete_call(self, error_message: str) -> None:
        _, response, completion = self._calls.popleft()
        response.success, response.message = not error_message, error_message
        completion.set_result(None)
        self._node.executor.wake()
