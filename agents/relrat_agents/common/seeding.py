"""Seeded random number streams that are independent of the caller's streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsInt

import numpy as np

from relrat_gym._utils.optional_imports import import_extra

_AGENT_SPAWN_KEY = (2,)


def make_agent_rng(seed: int | None) -> np.random.Generator:
    """Return a generator that is independent of those that `seed` gives the environment and the trainers."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=_AGENT_SPAWN_KEY))


@contextmanager
def seed_torch_cpu(seed: SupportsInt) -> Iterator[None]:
    """Seed torch's default CPU generator with `seed` inside the block, and restore its state afterwards.

    Unlike `torch.manual_seed`, this does not reseed the generators of CUDA or any other accelerator.
    """
    torch = import_extra("torch", "sb3")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        yield
