"""Compare the CUDA launchers with the CPU kernels. Needs NUMBA_ENABLE_CUDASIM=1."""

from functools import partial

import numpy as np
import torch
from torch.utils.data import default_collate

from isovist_wm_ros.isovist import Grid, make_level_pose
from isovist_wm_ros.model.backends import move_arguments
from isovist_wm_ros.model.candidates import CandidateQuery, create_candidate_builder
from isovist_wm_ros.model.cuda import launchers
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.keyframes import MemoryFrame, SourceFrames
from isovist_wm_ros.model.network import Mixture
from isovist_wm_ros.model.quantiles import compute_quantiles
from isovist_wm_ros.training import reprojection

CPU = torch.device("cpu")
GRID = Grid(6, 20, 30.0, tuple(np.radians([70, 40, 10, 0, -10, -40, -70])))
DESIGN = Design(
    grid=GRID,
    geometry="points",
    patch=(2, 4),
    block=(2, 4),
    widths=(8,),
    burst=3,
    reprojected=0,
    recalled=1,
)


def make_frame(rng):
    """Return a sparse scan with no-return cells, an empty row and a blind sector."""
    depth = rng.uniform(8, 40, GRID.shape).astype(np.float32)
    depth[depth > GRID.max_range] = np.inf
    depth[rng.random(GRID.shape) < 0.4] = depth[2] = depth[:, 3:19] = np.nan
    return MemoryFrame(make_level_pose(*rng.normal(0, [1, 1, 0.3, 0.1])), depth)


def compare_candidates(rng):
    builder = launchers.CudaPointCandidateBuilder(
        DESIGN, CPU, 2, partial(move_arguments, device=CPU)
    )
    for previous_images in (None, torch.rand(2, *GRID.shape) * 40):  # the second call evicts frames
        recent, queries = [make_frame(rng) for _ in range(3)], []
        for recalled in ([], [make_frame(rng)]):
            poses = (make_level_pose(*rng.normal(0, [2, 2, 0.3, 2])) for _ in range(2))
            queries.append(
                CandidateQuery.from_sources(SourceFrames(recent, recalled, []), *poses, {})
            )
        expected = create_candidate_builder(DESIGN).build_candidates(queries, previous_images)
        actual = builder.build_candidates(queries, previous_images)
        assert (expected.ranges > 0).any(3).any(2).any(0).all()
        torch.testing.assert_close(actual.ranges, expected.ranges, rtol=1e-4, atol=0)
        torch.testing.assert_close(actual.evidence, expected.evidence, rtol=0, atol=1)
    return expected.ranges


def compare_training_candidates(rng):
    samples = []
    for recent_count in (3, 1):
        recent, poses = (
            [make_frame(rng) for _ in range(recent_count)],
            [make_level_pose(1, 2, 0, 1), np.eye(4)],
        )
        for frame in recent:  # as a dataset stores them
            frame.depth[:] = frame.depth.astype(np.float16)
        samples.append(
            [
                CandidateQuery.from_sources(SourceFrames(recent, [], []), pose, np.eye(4), {})
                for pose in poses
            ]
        )
    batch = default_collate(
        [reprojection.pack_sample_frames(DESIGN, queries) for queries in samples]
    )
    expected = default_collate(
        [reprojection.build_sample_candidates(DESIGN, queries) for queries in samples]
    )
    actual = reprojection.BatchReprojector(DESIGN, CPU).build_candidates(batch)
    torch.testing.assert_close(actual.ranges, expected["ranges"].float(), rtol=1e-3, atol=0)
    torch.testing.assert_close(actual.evidence, expected["evidence"], rtol=0, atol=1)


def compare_quantiles(ranges):
    logits, factors, scales = torch.randn(3, 2, 10, 3, 5)
    mixture = Mixture(2 * logits, factors.exp(), scales.sigmoid(), torch.randn(2, 3, 5) - 3, 0)
    arguments = DESIGN, ranges, mixture, torch.tensor([1.0, 40.0])
    torch.testing.assert_close(
        launchers.compute_cuda_quantiles(*arguments), compute_quantiles(*arguments)
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    launchers._THREADS_PER_BLOCK = 8  # several blocks in a row, the last one partly outside it
    compare_quantiles(compare_candidates(np.random.default_rng(0)))
    compare_training_candidates(np.random.default_rng(1))
