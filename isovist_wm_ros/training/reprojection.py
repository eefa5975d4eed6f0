"""The candidates of training samples: built by the loader's workers, or from frames on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from isovist_wm_ros.model.candidates import CandidateQuery, Candidates, create_candidate_builder
from isovist_wm_ros.model.candidates.packing import PackedQueries, count_pool_slots, pack_queries
from isovist_wm_ros.model.design import Design


def build_sample_candidates(design: Design, queries: Sequence[CandidateQuery]) -> dict[str, Tensor]:
    """Return `ranges` and `evidence` of one sample's targets."""
    builder = create_candidate_builder(design)
    ranges, evidence = builder.build_candidates(queries)
    return {"ranges": ranges.to(builder.layout.storage_dtype), "evidence": evidence}


def pack_sample_frames(design: Design, queries: Sequence[CandidateQuery]) -> dict[str, Tensor]:
    """Return one sample's `frame_pool`, and the fields of its PackedQueries."""
    frames = list(dict.fromkeys(frame for query in queries for frame in query.frames))
    pool = torch.empty(
        count_pool_slots(design, len(queries)), *design.grid.shape, dtype=torch.float16
    )
    for slot, frame in enumerate(frames):
        pool[slot] = torch.from_numpy(frame.depth)
    packed = pack_queries(design, queries, frames.index)._asdict()
    return {"frame_pool": pool} | {name: torch.from_numpy(array) for name, array in packed.items()}


class BatchReprojector:
    """Builds the candidates of a batch of `pack_sample_frames`, with the CUDA kernels."""

    def __init__(self, design: Design, device: torch.device) -> None:
        from isovist_wm_ros.model.cuda.launchers import PointReprojector

        self._reprojector = PointReprojector(design, device)

    def build_candidates(self, batch: dict[str, Tensor]) -> Candidates:
        """Return tensors with the leading axes (B, targets)."""
        pools, (slots, *other_fields) = (
            batch["frame_pool"].float(),
            map(batch.__getitem__, PackedQueries._fields),
        )
        shape = slots.shape[:2]
        pool_starts = pools.shape[1] * torch.arange(
            len(pools), dtype=slots.dtype, device=slots.device
        )
        packed = [
            field.flatten(0, 1) for field in (slots + pool_starts[:, None, None], *other_fields)
        ]
        newest_images, _ = self._reprojector.fill_gaps(pools[:, 0].contiguous())
        previous_images = newest_images[:, None].expand(-1, shape[1], -1, -1).flatten(0, 1)
        candidates = self._reprojector.reproject_frames(
            pools.flatten(0, 1), packed, previous_images
        )
        return Candidates._make(tensor.unflatten(0, shape) for tensor in candidates)
