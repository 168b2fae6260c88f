import os
from pathlib import Path

import jax
import matplotlib
import pytest
import scipy.linalg  # noqa: F401 - its threads are limited only once it is loaded
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache
from threadpoolctl import threadpool_limits

from jaxeit import cli

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def thrifty(tmp_path_factory):
    """The workers share compiled code for this run, and have a core each."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_compilation_cache_max_size", 2**31)  # so that JAX locks the files
    compilation_cache.reset_cache()
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1, "blas"):
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield


def shared(subject):
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / subject
    if not folder.is_dir():
        pytest.skip(f"the public data in ../shared/data/{subject} are absent")
    return folder


@pytest.fixture(scope="session")
def data():
    return shared("eit")


@pytest.fixture(scope="session")
def artery_data():
    return shared("arteries")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False):
        with pytest.raises(SystemExit) as end:
            cli.run([*map(str, words)])
        printed = capsys.readouterr()
        assert end.value.code == fails, printed.err
        return printed.err if fails else printed.out

    return run
