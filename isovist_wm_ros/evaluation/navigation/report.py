"""Tables and the HTML report of `navigate`, with an animation of one episode."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from isovist_wm_ros.evaluation.navigation.agent import AgentState, NavigationEpisode, simulate_agent
from isovist_wm_ros.evaluation.navigation.episodes import EpisodeJob
from isovist_wm_ros.mapping import FREE, OCCUPIED
from isovist_wm_ros.visualization.report import (
    Block,
    ReportImage,
    Table,
    format_estimate,
    format_notes,
    write_page,
)

_PIXELS_PER_CELL = 2
_MAX_FRAME_COUNT = 120
_UNKNOWN_COLOR, _FREE_COLOR, _SOLID_COLOR = (200, 200, 200), (190, 230, 200), (190, 110, 50)
_LEGEND = (
    "Left: the agent's observed map (white free, black occupied) and predicted map (green free to "
    "brown solid), with its trajectory in blue and its planned path in red. Right: the ground "
    "truth, with the shortest path in green."
)


def build_tables(result: dict[str, Any]) -> list[Table]:
    policies, episode_count = result["planners"], len(result["episodes"])
    detours = [
        [
            name,
            format_estimate(scores, "detour"),
            f"{scores['arrived']}/{episode_count}",
            scores["collisions"],
        ]
        for name, scores in policies.items()
    ]
    savings = [
        [name, baseline, format_estimate(scores["detour_saved"], baseline)]
        for name, scores in policies.items()
        for baseline in policies
        if baseline in scores["detour_saved"]
    ]
    header = ["planner", "detour", "arrived", "collisions"]
    return [
        Table(f"{episode_count} paired episodes", header, detours),
        Table("Fraction of the detour saved", ["planner", "baseline", "saved"], savings),
    ]


def write_report(path: Path, result: dict[str, Any], jobs: Sequence[EpisodeJob]) -> None:
    """Write the tables and an animation of the episode with the last policy's median detour."""
    policy, episodes = jobs[0].policies[-1], result["episodes"]
    ratios = [episode["trips"][policy.name]["length"] / episode["shortest"] for episode in episodes]
    scene, episode, forecaster = jobs[np.argsort(ratios)[len(jobs) // 2]].load_inputs()
    states = simulate_agent(scene, episode, policy, forecaster)
    frames = [_render_frame(episode, state) for state in states]
    blocks: list[Block] = [
        "Detour is the distance traveled in excess of the shortest path, as a fraction of that "
        "path. Brackets are 95% confidence intervals, bootstrapped over episodes.",
        *format_notes(result["notes"]),
        *build_tables(result),
    ]
    if frames:
        frames = [*frames[:: len(frames) // _MAX_FRAME_COUNT + 1], frames[-1]]
        gif, durations_ms = io.BytesIO(), [150] * (len(frames) - 1) + [2000]
        frames[0].save(
            gif, "GIF", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0
        )
        caption = f"An episode of median detour in {scene.name}. {_LEGEND}"
        blocks.append(ReportImage(gif.getvalue(), caption, "image/gif"))
    source_names = ", ".join(dict.fromkeys(episode["source"] for episode in episodes))
    write_page(path, f"Navigation in {source_names}", [*blocks, scene.attribution])


def _render_frame(episode: NavigationEpisode, state: AgentState) -> Image.Image:
    probability = state.solid_probability[..., None]
    predicted_colors = _FREE_COLOR + probability * np.subtract(_SOLID_COLOR, _FREE_COLOR)
    belief_image = np.where(np.isnan(probability), _UNKNOWN_COLOR, predicted_colors)
    belief_image[state.occupancy == FREE], belief_image[state.occupancy == OCCUPIED] = 255, 0
    truth_image = np.where(episode.is_blocked[..., None], (120, 120, 120), 255)
    rows, cols = state.occupancy.shape
    pixels = np.hstack([belief_image, np.zeros((rows, 1, 3)), truth_image])[::-1].astype(np.uint8)
    scale = _PIXELS_PER_CELL
    image = Image.fromarray(pixels.repeat(scale, axis=0).repeat(scale, axis=1))
    canvas = ImageDraw.Draw(image)
    panels = (0, state.planned_path, "red"), (cols + 1, episode.shortest_path, "green")
    for left, path, path_color in panels:
        for cells, color in ((path, path_color), (state.trajectory, "blue")):
            line = [(scale * (left + x + 0.5), scale * (rows - y - 0.5)) for y, x in cells]
            canvas.line(line, color, width=2)
            x, y = line[-1]
            canvas.ellipse((x - 4, y - 4, x + 4, y + 4), color)
    return image
