"""The outputs of the tracked moving objects."""

from collections.abc import Sequence
from functools import partial

from isovist_wm_ros.isovist import make_level_pose
from isovist_wm_ros.runtime.outputs.markers import ARROW, CUBE, DELETE_ALL, make_marker
from isovist_wm_ros.runtime.outputs.sink import OutputSink
from isovist_wm_ros.sensing.message_fields import Fields, make_point, make_pose
from isovist_wm_ros.tracking import Track

ARROW_DURATION_S = 1.0  # a velocity arrow ends where the track will be after this time
_MIN_BOX_SIZE_M = 0.05  # RViz warns about a scale of zero


class TrackOutputs:
    def __init__(self, sink: OutputSink) -> None:
        self._tracks = sink.add_output("isovist_wm_ros/Tracks", "tracks")
        self._markers = sink.add_output("visualization_msgs/MarkerArray", "tracks/markers")
        self._marker_lifetime_s = sink.marker_lifetime_s

    def publish(self, header: Fields, tracks: Sequence[Track]) -> None:
        self._tracks.publish(lambda: {"header": header, "tracks": list(map(_make_track, tracks))})
        self._markers.publish(lambda: self._make_markers(header, tracks))

    def _make_markers(self, header: Fields, tracks: Sequence[Track]) -> Fields:
        """Return a box and a velocity arrow for each track, which replace all earlier markers."""
        markers = [{"header": header, "action": DELETE_ALL}]
        for track in tracks:
            make = partial(make_marker, header, self._marker_lifetime_s, id=int(track.id))
            x, y, z = track.position
            box = make((1.0, 0.2, 0.6, 0.4), ns="boxes", type=CUBE)
            box["pose"] = make_pose(make_level_pose(x, y, z, track.yaw))
            box["scale"] = make_point(track.size.clip(min=_MIN_BOX_SIZE_M))
            arrow = make((1.0, 1.0, 0.2, 1.0), ns="velocities", type=ARROW)
            tip = track.position + ARROW_DURATION_S * track.velocity
            arrow["points"] = [make_point(track.position), make_point(tip)]
            arrow["scale"] = {"x": 0.1, "y": 0.25}  # diameters of the shaft and the head
            markers += [box, arrow]
        return {"markers": markers}


def _make_track(track: Track) -> Fields:
    return {
        "id": int(track.id),
        "position": make_point(track.position),
        "velocity": make_point(track.velocity),
        "size": make_point(track.size),
        "yaw": float(track.yaw),
        "covariance": track.covariance,
    }
