import numpy as np
import pytest
import torch

from isovist_wm_ros.isovist import Grid
from isovist_wm_ros.model.design import Design
from isovist_wm_ros.model.network import Mixture
from isovist_wm_ros.model.quantiles import compute_quantiles
from isovist_wm_ros.training.mixture_loss import compute_mixture_loss

DESIGN = Design(grid=Grid(8, 16), patch=(2, 4), block=(2, 4), widths=(8,), spread=2.0)


def make_random_mixture(seed, scale=1e-9):
    torch.manual_seed(seed)
    ranges = 90 * torch.rand(1, 4, 8, 16) * (torch.rand(1, 4, 8, 16) > 0.2)
    factors = torch.cat([0.9 + 0.2 * torch.rand(1, 4, 4, 4), 50 * torch.rand(1, 2, 4, 4)], dim=1)
    logits, scales = 2 * torch.randn(1, 6, 4, 4), torch.full((1, 6, 4, 4), scale)
    return ranges, Mixture(
        logits, factors, scales, 3 * torch.randn(1, 4, 4) - 3, torch.zeros(1, 1, 1)
    )


def read_quantiles(ranges, mixture, distance=0.0):
    return compute_quantiles(DESIGN, ranges, mixture, torch.tensor([float(distance)]))[0].numpy()


def expand_to_cells(ranges, mixture):
    logits, factors, _, no_return = (torch.kron(part, torch.ones(2, 4)) for part in mixture[:4])
    values = torch.cat([ranges, torch.ones(1, 2, 8, 16)], dim=1) * factors
    return values[0], logits.masked_fill(values == 0, -1e9).softmax(1)[0], no_return[0].sigmoid()


@pytest.mark.parametrize("seed", range(3))
def test_quantiles_agree_with_sorting(seed):
    ranges, mixture = make_random_mixture(seed)
    values, weights, no_return_probability = expand_to_cells(ranges, mixture)
    values, order = torch.cat([values, torch.full((1, 8, 16), torch.inf)]).sort(0)
    cumulative = (
        torch.cat([weights * (1 - no_return_probability), no_return_probability[None]])
        .gather(0, order)
        .cumsum(0)
    )
    expected = [
        values.gather(0, (cumulative < q).sum(0, keepdim=True))[0] for q in (0.5, 0.05, 0.95)
    ]
    median, lower, upper = read_quantiles(ranges, mixture)
    np.testing.assert_allclose(median, expected[0], rtol=1e-5)
    assert (
        np.isclose(lower, expected[1], rtol=1e-5).all()
        and np.isclose(upper, expected[2], 1e-5).all()
    )


@pytest.mark.parametrize(("distance", "spread"), [(0, 2.0), (30, 2.0), (50, 2.5), (900, 3.0)])
def test_single_candidate_gets_a_laplace_interval_that_widens_with_distance(distance, spread):
    logits = torch.zeros(1, 6, 4, 4)
    logits[:, 0] = 30
    certain = Mixture(
        logits, torch.ones_like(logits), torch.full_like(logits, 0.05), logits[:, 1] - 30, 0
    )
    median, lower, upper = read_quantiles(torch.full((1, 4, 8, 16), 20.0), certain, distance)
    margin = 10 ** (0.05 * spread)
    np.testing.assert_allclose(
        [median, lower, upper] / median,
        np.ones((8, 16)) * [[[1]], [[1 / margin]], [[margin]]],
        1e-5,
    )


def test_the_loss_has_the_gradient_of_the_ranked_probability_score(monkeypatch):
    monkeypatch.setattr("isovist_wm_ros.training.mixture_loss._LIKELIHOOD_WEIGHT", 0.0)
    ranges, mixture = make_random_mixture(4, scale=0.1)
    learned, truth = [part.requires_grad_() for part in mixture[:2]], 80 * torch.rand(1, 8, 16)
    loss = compute_mixture_loss(DESIGN, ranges, mixture, truth, torch.tensor([True]), torch.ones(1))
    values, weights, _ = expand_to_cells(ranges, mixture)
    mean_distance = (weights[:, None] * weights * (values[:, None] - values).abs()).sum((0, 1))
    reference_loss = ((weights * (values - truth).abs()).sum(0) - mean_distance / 2).mean()
    for actual, expected in zip(
        *(torch.autograd.grad(x, learned) for x in (loss, reference_loss)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
