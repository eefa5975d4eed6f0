"""Exact nearest-neighbor distances between two scans, several times faster than SciPy's k-d tree.

Each node has a tight bounding box, and the search of a leaf vectorizes.
"""

import numpy as np

from isovist_wm_ros.isovist.jit import compile_inline, compile_kernel

_LEAF_SIZE = 48
_MAX_DEPTH = 64


class PointTree:
    """A k-d tree of N > 0 finite (N, 3) points, in float32."""

    def __init__(self, points: np.ndarray) -> None:
        self._coordinates = np.array(points.T, np.float32, order="C")
        self._nodes, self._boxes = _build_nodes(self._coordinates)

    def compute_squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the (M,) squared distance from each of (M, 3) `points` to the tree's nearest."""
        queries = np.ascontiguousarray(points, np.float32)
        return _search_nodes(self._coordinates, self._nodes, self._boxes, queries)


@compile_kernel
def _build_nodes(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reorder (3, N) `coordinates`, and return the nodes and their (nodes, 2, 3) bounding boxes.

    A node is its first and end point index, and the index of its first child, or 0 for a leaf.
    """
    capacity = 2 * coordinates.shape[1]
    nodes, boxes = np.empty((capacity, 4), np.int32), np.empty((capacity, 2, 3), np.float32)
    nodes[0, 0], nodes[0, 1], nodes[0, 3] = 0, coordinates.shape[1], 1
    node, node_count = 0, 1
    while node < node_count:
        first, end, depth, box = nodes[node, 0], nodes[node, 1], nodes[node, 3], boxes[node]
        split_axis = 0
        for axis in range(3):
            box[0, axis], box[1, axis] = _find_limits(coordinates[axis, first:end])
            if box[1, axis] - box[0, axis] > box[1, split_axis] - box[0, split_axis]:
                split_axis = axis
        nodes[node, 2] = 0
        if end - first > _LEAF_SIZE and depth < _MAX_DEPTH:
            center = (box[0, split_axis] + box[1, split_axis]) / 2
            split = _partition(coordinates, first, end, split_axis, center)
            if first < split < end:  # otherwise, all points are equal
                nodes[node, 2] = node_count
                nodes[node_count, 0], nodes[node_count, 1] = first, split
                nodes[node_count + 1, 0], nodes[node_count + 1, 1] = split, end
                nodes[node_count : node_count + 2, 3] = depth + 1
                node_count += 2
        node += 1
    return nodes[:node_count], boxes[:node_count]


@compile_inline
def _find_limits(values: np.ndarray) -> tuple[np.float32, np.float32]:
    low = high = values[0]
    for index in range(len(values)):
        low, high = min(low, values[index]), max(high, values[index])
    return low, high


@compile_inline
def _partition(coordinates: np.ndarray, first: int, end: int, axis: int, center: float) -> int:
    """Move the points below `center` to the front, and return the index of the first other one."""
    split = np.uint32(first)
    for index in range(np.uint32(first), np.uint32(end)):
        is_below = coordinates[axis, index] < center
        for row in range(3):  # an unconditional swap avoids mispredicted branches
            value = coordinates[row, index]
            coordinates[row, index], coordinates[row, split] = coordinates[row, split], value
        split = np.uint32(split + np.uint32(is_below))
    return int(split)


@compile_inline
def _measure_box(boxes: np.ndarray, node: np.uint32, queries: np.ndarray, query: int) -> np.float32:
    """Return the squared distance from a query to a node's box."""
    total = zero = np.float32(0)
    for axis in range(3):
        value = queries[query, axis]
        gap = max(boxes[node, 0, axis] - value, value - boxes[node, 1, axis], zero)
        total += gap * gap
    return total


@compile_kernel
def _search_nodes(
    coordinates: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    distances = np.empty(len(queries), np.float32)
    stack, bounds = np.empty(_MAX_DEPTH + 1, np.uint32), np.empty(_MAX_DEPTH + 1, np.float32)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        best, stack[0], bounds[0], size = np.float32(np.inf), 0, 0, 1
        while size:
            size -= 1
            node, bound = stack[size], bounds[size]
            while bound < best and nodes[node, 2]:
                left, right = np.uint32(nodes[node, 2]), np.uint32(nodes[node, 2] + 1)
                left_bound = _measure_box(boxes, left, queries, query)
                right_bound = _measure_box(boxes, right, queries, query)
                node, stack[size] = (left, right) if left_bound < right_bound else (right, left)
                bound, bounds[size] = min(left_bound, right_bound), max(left_bound, right_bound)
                size += 1
            if bound < best:
                bits = np.float32(best).view(np.int32)  # an integer minimum vectorizes
                for index in range(np.uint32(nodes[node, 0]), np.uint32(nodes[node, 1])):
                    dx, dy = coordinates[0, index] - x, coordinates[1, index] - y
                    dz = coordinates[2, index] - z
                    bits = min(bits, np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
                best = np.int32(bits).view(np.float32)
        distances[query] = best
    return distances
