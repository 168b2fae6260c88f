from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from jaxeit import cli  # importing jaxeit turns on 64-bit mode before JAX loads

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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
