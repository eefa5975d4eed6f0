"""Reprojection of stored frames into candidate ranges and evidence channels at a target pose."""

from isovist_wm_ros.model.candidates.builder import CpuCandidateBuilder
from isovist_wm_ros.model.candidates.interface import (
    CandidateBuilder,
    CandidateLayout,
    CandidateQuery,
    Candidates,
)
from isovist_wm_ros.model.candidates.points import PointCandidateBuilder
from isovist_wm_ros.model.candidates.surfels import SurfelCandidateBuilder
from isovist_wm_ros.model.design import Design

__all__ = [
    "CandidateBuilder",
    "CandidateLayout",
    "CandidateQuery",
    "Candidates",
    "create_candidate_builder",
    "get_candidate_layout",
]

_BUILDERS: dict[str, type[CpuCandidateBuilder]] = {
    "surfaces": SurfelCandidateBuilder,
    "points": PointCandidateBuilder,
}


def create_candidate_builder(design: Design) -> CandidateBuilder:
    """Return the CPU builder for `design.geometry`."""
    return _BUILDERS[design.geometry](design)


def get_candidate_layout(design: Design) -> CandidateLayout:
    return _BUILDERS[design.geometry].layout
