"""The network, in the order in which a frame passes through it.

Shapes: B is the batch, T the padded history, K the candidates, and D the token width. `rows` and
`cols` count cells, blocks or decoder positions, as stated.
"""

import math
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model.candidates import get_candidate_layout
from isovist_wm_ros.model.candidates.gap_filling import SMALL_GAP_CODE
from isovist_wm_ros.model.constants import (
    ATTENTION_HEAD_COUNT,
    HALF_RANGE_M,
    LEARNED_CANDIDATE_COUNT,
    MAP_FEATURE_COUNT,
    RAY_STEP_COUNT,
)
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.encoder_input import COLUMN_STATISTIC_COUNT
from isovist_wm_ros.model.map_features import (
    MAP_CHANNEL_COUNT,
    rasterize_path_segment,
    sample_window,
)
from isovist_wm_ros.model.pose_features import POSE_FEATURE_COUNT


class Encoding(NamedTuple):
    tokens: Tensor  # (B, D)
    columns: Tensor  # (B, COLUMN_STATISTIC_COUNT + MAP_FEATURE_COUNT, cols), for the latent map


class StepInputs(NamedTuple):
    """The inputs for one target pose in each of B samples."""

    tokens: Tensor  # (B, T, D) of the history, newest first
    history_features: Tensor  # (B, T, POSE_FEATURE_COUNT)
    history_mask: Tensor  # (B, T) bool; False for padding
    target_features: Tensor  # (B, POSE_FEATURE_COUNT)
    map_window: Tensor  # (B, MAP_CHANNEL_COUNT, MAP_WINDOW_CELLS, MAP_WINDOW_CELLS)
    path_segment: Tensor  # (B, 2, 3) planar poses in the window: the previous pose and the target
    candidate_ranges: Tensor  # (B, K - LEARNED_CANDIDATE_COUNT, rows, cols) of cells, m
    evidence: Tensor  # (B, channels, rows of cells, cols of blocks) int8


class Mixture(NamedTuple):
    """For each block of cells, the weights and corrections of the candidates."""

    logits: Tensor  # (B, K, rows, cols) of blocks, as are the next two
    factors: Tensor  # multiply the candidate ranges; a learned candidate's range is its factor
    scales: Tensor  # of a Laplace distribution in log range
    no_return: Tensor  # (B, rows, cols) logit
    no_return_offset: Tensor  # subtracted from that logit in a forecast; broadcasts to it


class RenderedMap(NamedTuple):
    """The completed map as seen from the target, at the decoder's positions."""

    blocked: Tensor  # (B, rows, cols) probability that a building stops the ray within the window
    distance: Tensor  # (B, rows, cols) horizontal distance to that building, m
    columns: Tensor  # (B, RAY_STEP_COUNT + MAP_FEATURE_COUNT, cols) transmittance and hit features


class StepOutputs(NamedTuple):
    mixture: Mixture
    completed_map: Tensor  # (B, 1 + MAP_FEATURE_COUNT, MAP_WINDOW_CELLS, MAP_WINDOW_CELLS)
    rendered_map: RenderedMap
    latent: Tensor  # (B, 2 D)


class Network(nn.Module):
    """`encoder` runs once for each observed frame, and `forward` once for each target pose."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.encoder = Encoder(design)
        self.temporal = TemporalTransformer(design.token_width)
        self.map_completion = MapCompletion(design)
        self.decoder = Decoder(design)

    @property
    def output_layers(self) -> list[nn.Module]:
        return [self.map_completion.head, self.decoder.head]

    def forward(self, inputs: StepInputs) -> StepOutputs:
        """It has no host synchronization or data-dependent shape, so a CUDA graph can replay it."""
        context, latent = self.temporal(
            inputs.tokens, inputs.history_features, inputs.history_mask, inputs.target_features
        )
        completed_map = self.map_completion(inputs.map_window, inputs.path_segment)
        with torch.autocast(completed_map.device.type, enabled=False):
            rendered_map = self.map_completion.render_map(completed_map, inputs.path_segment[:, 1])
        mixture = self.decoder(
            inputs.candidate_ranges, inputs.evidence, inputs.target_features, context, rendered_map
        )
        return StepOutputs(mixture, completed_map, rendered_map, latent)


class Encoder(nn.Module):
    """Treats rows as channels, so that a change of heading only shifts the columns."""

    sines: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        band_count, width = design.coarse_shape[0], design.token_width
        sines = (
            torch.tensor(design.grid.elevations).sin().view(band_count, -1).mean(1, keepdim=True)
        )
        self.register_buffer("sines", sines.float(), persistent=False)
        self.max_range = design.grid.max_range
        self.columns = nn.Conv1d(3 * band_count, width // 2, 3)
        self.features = nn.Conv1d(width // 2, MAP_FEATURE_COUNT, 1)
        self.sectors = nn.ModuleList(
            [nn.Conv1d(width // 2, width, 4, stride=2), nn.Conv1d(width, width, 4, stride=2)]
        )
        self.token = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width))

    def forward(self, encoder_inputs: Tensor) -> Encoding:
        """Encode (B, bands + COLUMN_STATISTIC_COUNT, cols) outputs of `build_encoder_input`."""
        ranges, statistics = encoder_inputs.tensor_split([-COLUMN_STATISTIC_COUNT], dim=1)
        is_open = ranges >= self.max_range
        heights = torch.asinh(ranges.masked_fill(is_open, 0) * self.sines / 4)
        x = torch.cat([3 * _normalize_range(ranges) - 1, is_open, heights], dim=1)
        x = F.relu(self.columns(_pad_azimuth(x, 1)))  # (B, D / 2, cols)
        columns = torch.cat([statistics, self.features(x).tanh()], dim=1)
        for convolution in self.sectors:
            x = F.relu(convolution(_pad_azimuth(x, 1)))  # finally (B, D, cols / 4)
        return Encoding(self.token(torch.cat([x.mean(2), x.amax(2)], dim=1)), columns)


class TemporalTransformer(nn.Module):
    """Attends to the history, whose frames are spaced by distance traveled and not by time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.history_embedding = _build_mlp(POSE_FEATURE_COUNT, width, width)
        self.target_embedding = _build_mlp(POSE_FEATURE_COUNT, width, width)
        self.layers = nn.ModuleList(TransformerBlock(width) for _ in range(2))
        self.norm = nn.LayerNorm(width)
        self.contrastive_projection = nn.Linear(2 * width, width)  # used by the training loss only

    def forward(
        self,
        tokens: Tensor,
        history_features: Tensor,
        history_mask: Tensor,
        target_features: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the target's context (B, D), and the latent (B, 2 D) of the history alone."""
        history = tokens + self.history_embedding(history_features)
        x = torch.cat([history, self.target_embedding(target_features)[:, None]], dim=1)
        for layer in self.layers:
            x = layer(x, history_mask)  # (B, T + 1, D)
        x = self.norm(x)
        weights = (history_mask / history_mask.sum(1, keepdim=True))[..., None]
        return x[:, -1], (torch.cat([x[:, :-1], tokens], dim=2) * weights).sum(1)


class TransformerBlock(nn.Module):
    """Keys and values come from the history only, so the target does not affect the latent."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output_projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), _build_mlp(width, 2 * width, width))

    def forward(self, x: Tensor, history_mask: Tensor) -> Tensor:
        qkv = self.qkv_projection(x).unflatten(2, (3, ATTENTION_HEAD_COUNT, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)  # each (B, heads, T + 1, D / heads)
        attended = F.scaled_dot_product_attention(
            queries, keys[:, :, :-1], values[:, :, :-1], history_mask[:, None, None]
        )
        x = x + self.output_projection(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class MapCompletion(nn.Module):
    """Completes a window of the latent map into buildings with heights, unobserved parts too."""

    ray_distances: Tensor  # (RAY_STEP_COUNT, 1) horizontal, m
    ray_points: Tensor  # (RAY_STEP_COUNT, cols, 2)
    ray_heights: Tensor  # (upper rows, RAY_STEP_COUNT, 1)

    def __init__(self, design: Design) -> None:
        super().__init__()
        widths, (self.rows, cols) = design.plan_widths, design.coarse_shape
        self.stem = nn.Conv2d(MAP_CHANNEL_COUNT + 2, widths[0], 4, stride=2, padding=1)
        self.unet = UNet(widths, is_circular=False, leading_block_count=1)
        self.head = nn.Conv2d(widths[0], 4 * (1 + MAP_FEATURE_COUNT), 1)

        index = torch.arange(1.0, RAY_STEP_COUNT + 1)[:, None]
        distances = index * (0.5 + 0.03 * index)  # finest nearby, where a wall fills the view
        elevations = torch.tensor(design.grid.elevations).float().view(self.rows, -1).mean(1)
        slopes = elevations[: int((elevations > 0).sum()) + 1].tan()  # lower rows repeat the last
        points = distances[..., None] * _compute_bearings(cols)
        self.register_buffer("ray_distances", distances, persistent=False)
        self.register_buffer("ray_points", points, persistent=False)
        self.register_buffer("ray_heights", distances * slopes[:, None, None], persistent=False)

    def forward(self, map_window: Tensor, path_segment: Tensor | None = None) -> Tensor:
        """Return the completed map: the logit of solid, then MAP_FEATURE_COUNT features.

        `path_segment` is evidence of a street, since the robot is about to move along it.
        """
        heights = map_window[:, 4:6] / (2 * map_window[:, 2:4] + 0.02)
        means = 2 * map_window / (map_window[:, :1] + 0.5)
        path = (
            torch.zeros_like(heights)
            if path_segment is None
            else rasterize_path_segment(path_segment)
        )
        x = torch.cat([means[:, :4], heights, means[:, 6:], path], dim=1)
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        return F.pixel_shuffle(self.head(F.relu(self.unet(x))), 2).float()

    def render_map(self, completed_map: Tensor, planar_pose: Tensor) -> RenderedMap:
        """March rays from `planar_pose` (B, 3) through the completed map, differentiably."""
        samples = sample_window(completed_map, planar_pose, self.ray_points)  # (B, C, steps, cols)
        solid, density, log_height, log_uncertainty = samples[:, :4, None].unbind(1)
        roof_height = (log_height + 2.5).clamp(max=6).exp()
        sharpness = (log_uncertainty.clamp(-4, 4).exp() + 0.03 * self.ray_distances).reciprocal()
        below_roof = ((roof_height - self.ray_heights) * sharpness).sigmoid()
        opacity = (solid.detach() + density).sigmoid() * below_roof  # (B, upper rows, steps, cols)
        transmittance = torch.log1p(-0.999 * opacity).cumsum(2).exp()
        hits = opacity * F.pad(transmittance[:, :, :-1], (0, 0, 1, 0), value=1.0)
        distance = ((hits * self.ray_distances).sum(2) + 0.5) / (hits.sum(2) + 0.01)
        images = torch.stack([1 - transmittance[:, :, -1], distance], dim=1)
        images = F.pad(images, (0, 0, 0, self.rows - images.shape[2]), mode="replicate")
        hit_features = (samples[:, 1:] * hits[:, -1:]).sum(2)
        columns = torch.cat([transmittance[:, -1], hit_features], dim=1)
        return RenderedMap(images[:, 0], images[:, 1], columns)


class Decoder(nn.Module):
    """Weights and corrects the reprojected candidates, and adds learned ones."""

    bearings: Tensor  # (2, cols)
    secants: Tensor  # (rows of blocks, 1) range per meter of horizontal distance

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, (rows, cols), width = design, design.coarse_shape, design.widths[0]
        self.layout = get_candidate_layout(design)
        self.blocks_per_patch = (
            design.patch[0] // design.block[0],
            design.patch[1] // design.block[1],
        )
        self.component_count = self.layout.candidate_count + LEARNED_CANDIDATE_COUNT

        elevations = torch.tensor(design.grid.elevations).float().view(-1, design.block[0]).mean(1)
        self.register_buffer("secants", 1 / elevations.cos()[:, None], persistent=False)
        self.register_buffer("bearings", _compute_bearings(cols).T, persistent=False)

        stride, block_count = (
            (design.patch[0], self.blocks_per_patch[1]),
            math.prod(self.blocks_per_patch),
        )
        self.stem = nn.Conv2d(self.layout.channel_count + 2, width, stride, stride=stride)
        self.row_embedding = nn.Parameter(
            torch.linspace(-1, 1, rows)[:, None] * torch.randn(width, 1, 1) / 4
        )
        self.rendered_map_embedding = nn.Linear(2, width, bias=False)
        column_width = RAY_STEP_COUNT + MAP_FEATURE_COUNT + 4 + POSE_FEATURE_COUNT
        self.columns = _build_mlp(column_width, 2 * width, width)
        self.context = nn.Linear(design.token_width, design.widths[-1])
        self.unet = UNet(
            design.widths, is_circular=True, leading_block_count=int(design.patch == (1, 1))
        )
        self.head = nn.Conv2d(width, (3 * self.component_count + 1) * block_count, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[-block_count:], -1.0)  # a return is likelier than none

    def forward(
        self,
        ranges: Tensor,
        evidence: Tensor,
        target_features: Tensor,
        context: Tensor,
        rendered_map: RenderedMap,
    ) -> Mixture:
        """Return the mixture. Training may omit the lowest rows of `ranges` and `evidence`."""
        x = self._embed_candidates(ranges, evidence)  # (B, width, rows, cols) of positions
        rows = x.shape[2]
        blocked, distance = rendered_map.blocked[:, :rows], rendered_map.distance[:, :rows]
        map_embedding = self.rendered_map_embedding(
            torch.stack([2 * blocked - 1, 4 * _normalize_range(distance) - 2], dim=3)
        )
        row_embedding = self.row_embedding[:, :rows].permute(1, 2, 0).to(x)
        position_embedding = (
            self._embed_columns(rendered_map, target_features)[:, None] + row_embedding
        )
        x = x + (map_embedding + position_embedding).permute(0, 3, 1, 2)
        x = self.head(F.relu(self.unet(x, self.context(context)[:, :, None, None])))
        x = x.unflatten(1, (-1, *self.blocks_per_patch)).permute(0, 1, 4, 2, 5, 3)
        x = x.flatten(4, 5).flatten(2, 3).contiguous().float()  # (B, 3 K + 1, rows, cols) of blocks
        count, learned_count = self.component_count, LEARNED_CANDIDATE_COUNT
        sizes = [count, count - learned_count, learned_count, count, 1]
        logits, shifts, log_learned, scales, no_return = x.split(sizes, dim=1)

        # Quadratic near zero, so that an exact candidate can stay exact.
        residuals = (0.05 * shifts * shifts.abs()).clamp(-5, 3).exp()
        # One learned candidate starts from the rendered map, and the other from a constant.
        map_ranges = F.interpolate(distance[:, None], x.shape[2:]) * self.secants[: x.shape[2]]
        priors = F.pad(map_ranges, (0, 0, 0, 0, 0, 1), value=HALF_RANGE_M)
        factors = torch.cat([residuals, priors * (log_learned / 2).clamp(-5, 3).exp()], dim=1)
        if not self.design.residual:
            logits = torch.cat(
                [logits[:, :-learned_count] - 1e4, logits[:, -learned_count:]], dim=1
            )
        scales = 1e-4 + (scales - 3).sigmoid()
        offset = self._compute_no_return_offset(evidence)
        return Mixture(logits, factors, scales, 2 * no_return[:, 0], offset)

    def _compute_no_return_offset(self, evidence: Tensor) -> Tensor:
        """Return a larger offset below a measured point, where a miss is glass or a dark wall."""
        offset = evidence.new_full((1, 1, 1), self.design.doubt_of_no_return, dtype=torch.float32)
        if self.layout.gap_channels is None:
            return offset
        gaps = reduce(torch.minimum, evidence[:, self.layout.gap_channels].unbind(1))
        is_measured = F.avg_pool2d((gaps < SMALL_GAP_CODE).float(), (self.design.block[0], 1))
        return offset * (1 + 3 * is_measured.cumsum(1).sign())

    def _embed_candidates(self, ranges: Tensor, evidence: Tensor) -> Tensor:
        sampled = ranges[..., self.design.block[1] // 2 :: self.design.block[1]]
        previous, first = sampled[:, -1:].contiguous(), sampled[:, :1].contiguous()
        difference = F.softsign((previous - first) / (0.1 * first + 0.2))
        codes = (127 * torch.cat([_normalize_range(previous), difference], dim=1)).to(torch.int8)
        # Transposing to channels-last row by row stays in the cache, and is several times as fast.
        x = torch.cat([evidence.transpose(1, 2), codes.transpose(1, 2)], dim=2).mT.contiguous()
        x = x.permute(0, 3, 1, 2).float()
        return F.conv2d(x, self.stem.weight / 64, self.stem.bias, self.stem.stride)

    def _embed_columns(self, rendered_map: RenderedMap, target_features: Tensor) -> Tensor:
        """Return (B, cols, width) features of each azimuth, such as its angle to the move."""
        cos, sin = self.bearings[:, None].expand(-1, len(target_features), -1)
        x, y = target_features[:, :1], target_features[:, 1:2]  # the bearing of the newest frame
        angles = torch.stack([cos, sin, cos * x + sin * y, sin * x - cos * y], dim=1)
        repeated = target_features[..., None].expand(-1, -1, cos.shape[1])
        return self.columns(torch.cat([rendered_map.columns, angles, repeated], dim=1).mT)


class UNet(nn.Module):
    def __init__(
        self, widths: tuple[int, ...], is_circular: bool, leading_block_count: int
    ) -> None:
        super().__init__()
        levels = list(pairwise(widths))
        self.first = nn.Sequential(
            *(ResidualBlock(widths[0], is_circular) for _ in range(leading_block_count))
        )
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 2, stride=2), ResidualBlock(coarse, is_circular))
            for fine, coarse in levels
        )
        self.bottleneck = ResidualBlock(widths[-1], is_circular)
        self.channel_reductions = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1) for fine, coarse in levels[::-1]
        )
        self.up = nn.ModuleList(ResidualBlock(fine, is_circular) for fine, _ in levels[::-1])

    def forward(self, x: Tensor, context: Tensor | float = 0.0) -> Tensor:
        x, skips = self.first(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        x = self.bottleneck(x + context)
        for reduction, up in zip(self.channel_reductions, self.up, strict=True):
            x = up(skips.pop() + F.interpolate(reduction(x), scale_factor=2))
        return x


class ResidualBlock(nn.Module):
    """Initialized to the identity, so that the network trains without normalization."""

    def __init__(self, width: int, is_circular: bool) -> None:
        super().__init__()
        self.is_circular, padding = is_circular, (1, 0 if is_circular else 1)
        self.first = nn.Conv2d(width, width, 3, padding=padding)
        self.second = nn.Conv2d(width, width, 3, padding=padding, bias=False)
        nn.init.kaiming_normal_(self.first.weight)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        padded = _pad_azimuth(x, 2) if self.is_circular else x
        return self.second(self.first(padded).relu_()).add_(x)


def _build_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, output_width)
    )


def _compute_bearings(cols: int) -> Tensor:
    """Return the (cols, 2) horizontal unit vector of each column."""
    azimuths = torch.tensor(Grid(cols=cols).azimuths).float()
    return torch.stack([azimuths.cos(), azimuths.sin()], dim=1)


def _pad_azimuth(x: Tensor, margin: int) -> Tensor:
    """Return `x` padded circularly by `margin` on both sides of its last axis."""
    # Split, not sliced: the gradient of a slice is a whole image, in the wrong memory layout.
    left, center, right = x.split([margin, x.shape[-1] - 2 * margin, margin], dim=-1)
    return torch.cat([right, left, center, right, left], dim=-1)


def _normalize_range(ranges: Tensor) -> Tensor:
    return ranges / (ranges + HALF_RANGE_M)
