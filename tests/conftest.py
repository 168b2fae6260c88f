from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

import jaxeit  # noqa: F401  (turns on 64-bit mode before JAX loads)

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / "eit"
    if not folder.is_dir():
        pytest.skip("the measured data in ../shared/data/eit are absent")
    return folder
