"""Conversion between a checkpoint's arrays and a network, and device selection."""

import torch

from isovist_wm_ros.archive import Arrays
from isovist_wm_ros.errors import FileFormatError, SettingsError
from isovist_wm_ros.model.checkpoint import Checkpoint
from isovist_wm_ros.model.network import Network


def build_network(checkpoint: Checkpoint) -> Network:
    """Return a CPU network with the checkpoint's design and weights."""
    network = Network(checkpoint.design)
    set_weights(network, checkpoint.weights)
    return network


def get_weights(network: Network) -> Arrays:
    return {name: weight.cpu().numpy() for name, weight in network.state_dict().items()}


def set_weights(network: Network, weights: Arrays) -> None:
    """Copy `weights` into `network`, or raise FileFormatError if a name or shape differs."""
    expected = {name: tuple(weight.shape) for name, weight in network.state_dict().items()}
    actual = {name: weight.shape for name, weight in weights.items()}
    if mismatches := expected.items() ^ actual.items():
        name = min(mismatches)[0]
        raise FileFormatError(
            f"the stored weights do not fit the design: {name} has shape {actual.get(name)}, "
            f"expected {expected.get(name)}"
        )
    network.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})


def select_device(name: str | None) -> torch.device:
    """Return the named device; by default CUDA if it is available, else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:  # a CPU build of torch asserts on "cuda"
        raise SettingsError(f"cannot use the device {name!r}: {error}. Try 'cpu'") from error
    return device
