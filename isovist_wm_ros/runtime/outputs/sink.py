"""The interface between the outputs and their destination: a node's publishers, or a bag."""

from collections.abc import Callable
from typing import Protocol

from isovist_wm_ros.sensing.message_fields import Fields


class Output(Protocol):
    def publish(self, build_fields: Callable[[], Fields]) -> None:
        """Send one message. `build_fields` is called only if the message has a consumer."""


class OutputSink(Protocol):
    @property
    def marker_lifetime_s(self) -> float:
        """How long a marker stays visible if no newer one replaces it."""

    def add_output(
        self, type_name: str, topic: str, *, is_latched: bool = False, is_lazy: bool = True
    ) -> Output:
        """Return the output of a type such as "nav_msgs/Path".

        A late subscriber receives the last message of a latched output. A node builds the messages
        of a lazy output only while it has a subscriber.
        """
