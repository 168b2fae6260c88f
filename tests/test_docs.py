"""The examples in the README and the manual run."""

import re
from pathlib import Path

import pytest

import jaxeit as je
from jaxeit.model import ForwardModel

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert isinstance(names["model"], ForwardModel)


def test_the_example_rig(tmp_path):
    (tmp_path / "rig.toml").write_text(blocks(ROOT / "docs/rigs.md", "toml")[0])
    assert len(je.read_rig(tmp_path / "rig.toml").model.protocol) == 208


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
