import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    rng = np.random.default_rng(7)
    x, z = rng.integers(0, 64, 90) / 8, rng.normal(size=90)
    group = rng.choice(["a", "b", "c"], 90)
    y = 1 + x - 0.2 * x**2 + z + (group == "b") + rng.normal(size=90)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": group, "h": rng.choice(["u", "v"], 90)})
