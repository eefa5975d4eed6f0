"""Counts of the heights that were guessed and the geometry that was skipped on loading a scene."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

_SKIPPED_PREFIX = "skipped: "


@dataclass(frozen=True)
class ImportReport:
    """How a scene differs from its source file. `ImportReport(**report.to_dict())` restores one."""

    building_count: int = 0
    guessed_height_count: int = 0
    skipped_counts: dict[str, int] = field(default_factory=dict)  # by reason

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "ImportReport":
        """Return the report for the `notes` of a scene."""
        skipped_counts = {
            key.removeprefix(_SKIPPED_PREFIX): count
            for key, count in sorted(notes.items())
            if key.startswith(_SKIPPED_PREFIX)
        }
        return cls(notes.get("buildings", 0), notes.get("heights guessed", 0), skipped_counts)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return asdict(self)

    def format_warnings(self) -> list[str]:
        """Return one line for guessed heights and one for skipped geometry, each if nonzero."""
        warnings = []
        if self.guessed_height_count:
            warnings.append(
                f"{self.guessed_height_count:,} of {self.building_count:,} building heights are "
                "guessed. If the file has a height column, append @height=COLUMN to its name"
            )
        if self.skipped_counts:
            counts = (f"{reason} ({count:,})" for reason, count in self.skipped_counts.items())
            warnings.append(f"skipped geometry: {', '.join(counts)}")
        return warnings
