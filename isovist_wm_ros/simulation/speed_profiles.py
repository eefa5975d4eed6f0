"""Progress along a path over time, with stops, and with limits on speed and acceleration."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline


def plan_speed_profile(
    arc_lengths: np.ndarray,
    speed_limits: np.ndarray,
    stop_durations_s: np.ndarray,
    acceleration: float,
) -> CubicHermiteSpline:
    """Return the arc length in meters as a function of seconds, from rest to rest.

    The (N,) arrays hold one value per path point. The motion is the fastest that keeps to
    `speed_limits` in m/s and `acceleration` in m/s², and stops where `stop_durations_s` is
    positive. A stop must not be adjacent to another stop or to an end of the path.
    """
    is_stop = stop_durations_s > 0
    squared_limits = np.where(is_stop, 0, speed_limits**2)
    squared_limits[[0, -1]] = 0
    # At constant acceleration, the squared speed is linear in the arc length.
    ramp = 2 * acceleration * arc_lengths
    accelerating = np.minimum.accumulate(squared_limits - ramp) + ramp
    braking = np.minimum.accumulate((squared_limits + ramp)[::-1])[::-1] - ramp
    speeds = np.sqrt(np.minimum(accelerating, braking).clip(0))

    travel_durations = 2 * np.diff(arc_lengths) / (speeds[:-1] + speeds[1:])
    departure_times = np.cumsum(np.append(0, travel_durations) + stop_durations_s)
    times = np.append(departure_times, (departure_times - stop_durations_s)[is_stop])
    order = np.argsort(times)
    indices = np.append(np.arange(len(speeds)), np.flatnonzero(is_stop))[order]
    return CubicHermiteSpline(times[order], arc_lengths[indices], speeds[indices])
