"""The training loss: two consecutive forecasts, the completed map and the temporal latent."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from isovist_wm_ros.archive import select_prefix
from isovist_wm_ros.datasets.dataset import FOOTPRINT_CELL_COUNT, FOOTPRINT_CELL_SIZE_M
from isovist_wm_ros.model.backends import can_reproject_on_cuda
from isovist_wm_ros.model.constants import MAP_CELL_SIZE_M, MAP_MAX_WEIGHT, MAP_WINDOW_CELLS
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.map_features import (
    accumulate_map_features,
    project_features_to_map,
    sample_window,
)
from isovist_wm_ros.model.network import Encoding, Mixture, Network, RenderedMap, StepInputs
from isovist_wm_ros.model.quantiles import compute_quantiles
from isovist_wm_ros.training.mixture_loss import compute_mixture_loss, sum_cells
from isovist_wm_ros.training.reprojection import BatchReprojector
from isovist_wm_ros.training.settings import TrainingSettings

Batch = dict[str, Tensor]

_FOOTPRINT_WEIGHT = 0.5
_SKYLINE_WEIGHT = 0.5
_CONTRASTIVE_TEMPERATURE = 0.1
_PIXEL_NOISE = 0.1  # of log range, in the ablation that corrupts the context with noise
_TEACHER_FORCING_FRACTION = 0.2  # of the schedule, over which forecasts replace the true context


def move_batch(batch: Batch, device: torch.device) -> Batch:
    return {name: values.to(device, non_blocking=True) for name, values in batch.items()}


class LossOutput(NamedTuple):
    scores: dict[str, Tensor]  # by their column in the curves file; "loss" is minimized
    ranges: Tensor  # the candidates of the first target
    mixture: Mixture  # of the first target


class TrainingLoss(nn.Module):
    def __init__(
        self, network: Network, settings: TrainingSettings, use_cuda_kernels: bool = False
    ) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.max_map_weight = MAP_MAX_WEIGHT  # a resumed run keeps the value that it started with
        self.reprojector: BatchReprojector | None = None
        self.compute_quantiles: Callable[..., Tensor] = compute_quantiles
        if use_cuda_kernels:
            from isovist_wm_ros.model.cuda.launchers import compute_cuda_quantiles

            self.compute_quantiles = compute_cuda_quantiles
            if can_reproject_on_cuda(network.design):
                self.reprojector = BatchReprojector(network.design, self.device)

    @property
    def device(self) -> torch.device:
        return self.network.decoder.row_embedding.device

    def forward(
        self, batch: Batch, progress: float = 1.0, row_count: int | None = None
    ) -> LossOutput:
        """Return the loss at `progress` (0 to 1) of the schedule, on the top `row_count` rows."""
        network, design, batch = self.network, self.network.design, move_batch(batch, self.device)
        if self.reprojector:
            batch |= self.reprojector.build_candidates(batch)._asdict()
        with self.autocast():
            tokens, columns = self._encode_frames(batch)
            map_window = self._accumulate_map(columns, batch)
            footprint_loss = _compute_footprint_loss(network.map_completion(map_window), batch)

        loss, errors, outputs, previous_image = _FOOTPRINT_WEIGHT * footprint_loss, {}, [], None
        for step, error_name in enumerate(("mae", "rollout_mae")):
            ranges = batch["ranges"][:, step, :, :row_count].float().contiguous()
            full_truth = batch["truth"][:, step].float()
            truth = full_truth[:, :row_count]
            if previous_image is not None:
                rotated = _rotate_images(previous_image, batch["column_shift"])
                ranges = torch.cat([ranges[:, :-1], rotated[:, None]], dim=1)
            inputs = StepInputs(
                tokens=tokens[:, : design.history],
                history_features=batch["history_features"],
                history_mask=batch["history_mask"],
                target_features=batch["target_features"][:, step],
                map_window=map_window,
                path_segment=batch["path"][:, step : step + 2],
                candidate_ranges=ranges,
                evidence=batch["evidence"][:, step, :, :row_count],
            )
            with self.autocast():
                mixture, completed_map, rendered_map, latent = network(inputs)
            weights = batch["sample_weights"][:, step]
            step_loss = (
                compute_mixture_loss(design, ranges, mixture, truth, batch["is_ideal"], weights)
                + _FOOTPRINT_WEIGHT * _compute_footprint_loss(completed_map, batch) / 2
                + _SKYLINE_WEIGHT * _compute_skyline_loss(design, rendered_map, full_truth)
            )
            loss = loss + step_loss / 2
            if previous_image is None or not self.training:
                median = self._compute_median(ranges, mixture)
                errors[error_name] = _compute_mae(design, median, truth, batch["is_ideal"])
                previous_image = self._select_context(median, truth, batch["uniform"], progress)
            outputs.append((ranges, mixture))

        with self.autocast():
            predicted_tokens = network.temporal.contrastive_projection(latent)
            contrastive_loss = _compute_contrastive_loss(predicted_tokens, tokens[:, -1])
        loss = loss + self.settings.foresight * contrastive_loss
        if map_samples := select_prefix("map", batch):
            loss = loss + _FOOTPRINT_WEIGHT * self._compute_map_sample_loss(map_samples)
        scores = {"loss": loss, "plan": footprint_loss, "foresight": contrastive_loss}
        return LossOutput(scores | errors, *outputs[0])

    def autocast(self) -> torch.autocast:
        """Return a bfloat16 context, enabled if the GPU supports it or the settings ask for it."""
        is_enabled = self.settings.cpu_bfloat16
        if self.device.type == "cuda":
            is_enabled = torch.cuda.get_device_capability(self.device)[0] >= 8
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_enabled)

    def _compute_map_sample_loss(self, map_samples: Batch) -> Tensor:
        """Return the footprint loss of (B, N, ...) `map_samples`: the sum over N, the mean over B.

        Only the map completion gets its gradient, which is cheap beside that of a forecast.
        """
        batch = {name: values.flatten(0, 1) for name, values in map_samples.items()}
        with self.autocast():
            with torch.no_grad():
                map_window = self._accumulate_map(self._encode_frames(batch).columns, batch)
            mean_loss = _compute_footprint_loss(self.network.map_completion(map_window), batch)
        return self.settings.map_samples * mean_loss

    def _encode_frames(self, batch: Batch) -> Encoding:
        """Return (B, slots + 1, ...) encodings: zero if unused, with the contrastive frame last."""
        inputs = torch.cat([batch["encoder_inputs"], batch["contrastive_input"][:, None]], dim=1)
        is_written, in_history = batch["map_write_order"] >= 0, batch["history_mask"]
        is_used = is_written | F.pad(in_history, (0, is_written.shape[1] - in_history.shape[1]))
        indices = F.pad(is_used, (0, 1), value=True).nonzero(as_tuple=True)
        return Encoding._make(
            part.new_zeros(*inputs.shape[:2], *part.shape[1:]).index_put(indices, part)
            for part in self.network.encoder(inputs[indices])
        )

    def _accumulate_map(self, columns: Tensor, batch: Batch) -> Tensor:
        """Return each sample's map window, accumulated as `LatentMap` does it."""
        indices = (batch["map_write_order"] >= 0).nonzero(as_tuple=True)
        updates = project_features_to_map(
            columns[indices].float(), batch["planar_poses"][indices], MAP_WINDOW_CELLS
        )
        # Only the layers that have a frame are allocated: usually one of each sample's three.
        layer_ids, layers = (3 * indices[0] + batch["map_layers"][indices]).unique(
            return_inverse=True
        )
        write_count, shape = int(batch["map_write_order"].max()) + 1, updates.shape[1:]
        ordered_updates = updates.new_zeros(write_count, len(layer_ids), *shape)
        sums = updates.new_zeros(len(layer_ids), *shape)
        for update in ordered_updates.index_put(
            (batch["map_write_order"][indices], layers), updates
        ):
            sums = accumulate_map_features(sums, update, self.max_map_weight)
        return sums.new_zeros(len(columns), *shape).index_add(0, layer_ids // 3, sums)

    @torch.no_grad()
    def _compute_median(self, ranges: Tensor, mixture: Mixture) -> Tensor:
        design, distances_m = self.network.design, ranges.new_zeros(1)
        median = self.compute_quantiles(design, ranges, mixture, distances_m)[:, 0]
        return median.to(ranges.device).clamp(max=design.grid.max_range)

    def _select_context(
        self, forecast: Tensor, truth: Tensor, uniform: Tensor, progress: float
    ) -> Tensor:
        """Return the previous image for the second target, by scheduled sampling or an ablation."""
        truth = truth.nan_to_num(0.0, posinf=self.network.design.grid.max_range)
        context = self.settings.context if self.training else "rollout"
        if context == "rollout":
            use_forecast = uniform < progress / _TEACHER_FORCING_FRACTION
            return torch.where(use_forecast[:, None, None], forecast, truth)
        if context == "teacher":
            return truth
        generator = torch.Generator(truth.device).manual_seed(int(uniform[0] * 2**31))
        noise = torch.randn(truth.shape, generator=generator, device=truth.device)
        return truth * torch.exp(2 * _PIXEL_NOISE * uniform[:, None, None] * noise)


def _compute_mae(design: Design, median: Tensor, truth: Tensor, is_ideal: Tensor) -> Tensor:
    # A sensor's missed beam is no evidence of open space.
    is_scored = torch.where(is_ideal[:, None, None], ~truth.isnan(), truth.isfinite())
    errors = torch.where(is_scored, median - truth.clamp(max=design.grid.max_range), 0).abs()
    return _average_cells(errors, is_scored)


def _compute_footprint_loss(completed_map: Tensor, batch: Batch) -> Tensor:
    """Return the cross-entropy of the solid logit against the true building footprints."""
    indices = torch.arange(FOOTPRINT_CELL_COUNT, device=completed_map.device)
    axis = FOOTPRINT_CELL_SIZE_M * (indices - (FOOTPRINT_CELL_COUNT - 1) / 2)
    points = torch.stack(torch.meshgrid(axis, axis, indexing="ij"), dim=-1)
    logits_and_ones = F.pad(completed_map[:, :1], (0, 0, 0, 0, 0, 1), value=1.0)
    logits, coverage = sample_window(logits_and_ones, batch["footprint_pose"], points).unbind(1)
    is_scored = (coverage > 0.999) & batch["has_footprints"][:, None, None]
    loss = F.binary_cross_entropy_with_logits(
        logits, batch["footprint_mask"].float(), reduction="none"
    )
    return _average_cells(loss, is_scored)


def _compute_skyline_loss(design: Design, rendered_map: RenderedMap, truth: Tensor) -> Tensor:
    """Return the rendered map's error above the horizon, since no dataset has building heights."""
    height, width = design.patch
    elevations = truth.new_tensor(design.grid.elevations[height // 2 :: height, None])
    distance = truth[:, height // 2 :: height, width // 2 :: width] * elevations.cos()
    is_blocked = distance < MAP_CELL_SIZE_M * MAP_WINDOW_CELLS / 2
    likelihood = torch.where(is_blocked, rendered_map.blocked, 1 - rendered_map.blocked)
    residual = (rendered_map.distance / torch.where(is_blocked, distance, 1.0)).log().abs()
    loss = residual * is_blocked - (likelihood + 1e-3).log()
    return _average_cells(loss, ~distance.isnan() & (elevations > 0))


def _compute_contrastive_loss(predicted_tokens: Tensor, true_tokens: Tensor) -> Tensor:
    """Return the InfoNCE loss of identifying, in the batch, another frame of each latent's walk."""
    similarity = F.normalize(predicted_tokens.float()) @ F.normalize(true_tokens.float()).T
    labels = torch.arange(len(true_tokens), device=true_tokens.device)
    return F.cross_entropy(similarity / _CONTRASTIVE_TEMPERATURE, labels)


def _rotate_images(images: Tensor, column_shifts: Tensor) -> Tensor:
    cols = images.shape[2]
    columns = (torch.arange(cols, device=images.device) + column_shifts[:, None]) % cols
    return images.gather(2, columns[:, None].expand_as(images))


def _average_cells(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over samples of the mean of `values` where `mask` is set."""
    return (sum_cells(values * mask) / sum_cells(mask).clamp(min=1)).mean()
