import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def digits(tmp_path):
    """Twelve noise images in three class folders."""
    rng = np.random.default_rng(0)
    for index in range(12):
        path = tmp_path / "data" / "digits" / str(index % 3) / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (28, 28), np.uint8)).save(path)
    return tmp_path / "data" / "digits"
