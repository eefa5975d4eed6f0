"""Shortest paths on a cost grid."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from isovist_wm_ros.isovist.jit import compile_kernel

_NEIGHBOR_OFFSETS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])
_INITIAL_COST_LIMIT = 16.0


class GridSearch:
    """A* to one goal on an 8-connected grid, without corner cutting. Cells are (row, column).

    It runs SciPy's Dijkstra on edge weights reduced by the heuristic, which is equivalent to A*.
    """

    def __init__(self, shape: tuple[int, ...], goal: np.ndarray) -> None:
        self._shape, self._goal = shape, np.ravel_multi_index(tuple(goal), shape)
        cells = np.moveaxis(np.indices(shape), 0, -1)
        minor_offset, major_offset = np.sort(np.abs(cells - goal), axis=-1).transpose(2, 0, 1)
        self._heuristic = major_offset + (np.sqrt(2) - 1) * minor_offset  # octile distance
        targets = np.moveaxis(cells[:, :, None] + _NEIGHBOR_OFFSETS, -1, 0)
        indices = np.ravel_multi_index(tuple(targets), shape, mode="clip").astype(np.int32).ravel()
        row_starts = np.arange(0, len(indices) + 1, len(_NEIGHBOR_OFFSETS), dtype=np.int32)
        weights, cell_count = np.full(len(indices), np.inf), shape[0] * shape[1]
        self._graph = csr_array((weights, indices, row_starts), (cell_count, cell_count))
        self._costs = np.full(shape, np.inf)
        self._cost_limit = _INITIAL_COST_LIMIT

    def find_path(self, costs: np.ndarray, start: np.ndarray) -> np.ndarray | None:
        """Return the (N, 2) cells from `start` to the goal, or None if the goal is unreachable.

        `costs` holds the cost per unit length of entering each cell: at least 1, and +inf if the
        cell is blocked. No path passes through a border cell.
        """
        weights = self._graph.data.reshape(*self._shape, -1)
        _update_edge_weights(weights, costs, self._costs, self._heuristic, _NEIGHBOR_OFFSETS)
        self._costs = costs.copy()
        source = np.ravel_multi_index(tuple(start), self._shape)
        for limit in (self._cost_limit, 4 * self._cost_limit, np.finfo(float).max):
            reduced_costs, predecessors = dijkstra(self._graph, True, source, True, limit=limit)
            if reduced_costs[self._goal] < np.inf:
                # The next search usually has a similar cost.
                self._cost_limit = 1.1 * reduced_costs[self._goal] + _INITIAL_COST_LIMIT
                cells = [self._goal]
                while cells[-1] != source:
                    cells.append(predecessors[cells[-1]])
                return np.column_stack(np.unravel_index(cells[::-1], self._shape))
        return None


def compute_path_length(cells: np.ndarray) -> float:
    """Return the length of a path of (N, 2) cells, in cells."""
    return float(np.linalg.norm(np.diff(cells, axis=0), axis=1).sum())


@compile_kernel
def _update_edge_weights(
    weights: np.ndarray,
    costs: np.ndarray,
    previous_costs: np.ndarray,
    heuristic: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Recompute the (rows, cols, 8) `weights` of the edges around each cell whose cost changed."""
    rows, cols = costs.shape
    is_stale = np.zeros((rows + 2, cols + 2), np.bool_)
    for y in range(rows):
        for x in range(cols):
            if costs[y, x] != previous_costs[y, x]:
                is_stale[y : y + 3, x : x + 3] = True
    for y in range(1, rows - 1):
        for x in range(1, cols - 1):
            if is_stale[y + 1, x + 1]:
                for k in range(len(offsets)):
                    next_y, next_x = y + offsets[k, 0], x + offsets[k, 1]
                    cost = costs[next_y, next_x]
                    if next_y != y and next_x != x:
                        cuts_corner = max(costs[next_y, x], costs[y, next_x]) == np.inf
                        cost = np.inf if cuts_corner else cost * np.sqrt(2)
                    weights[y, x, k] = max(cost + heuristic[next_y, next_x] - heuristic[y, x], 1e-9)
