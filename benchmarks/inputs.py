"""Inputs that are the same in every process. This needs no torch."""

import numpy as np


def images(count: int, side: int = 224) -> np.ndarray:
    return np.random.default_rng(count).standard_normal((count, 3, side, side), np.float32)
