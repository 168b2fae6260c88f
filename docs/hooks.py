"""For MkDocs: lay the site out as the repository is, so that links work in both; list the API."""

import inspect
from collections import defaultdict
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import jaxeit as je

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = "README.md", "CHANGELOG.md", "docs/*.md", "experiments/results/*", "notebooks/*.ipynb"
SECTIONS = {
    "mesh": "Meshes",
    "tomography": "Tomography",
    "reconstruct": "Reconstruction",
    "learn": "Learning",
    "infer": "Inversion",
    "arteries": "Arteries",
    "apps": "Whole jobs",
    "io": "Files",
    "plot": "Figures, under `je.plot`",
    "metrics": "Metrics, under `je.metrics`",
}


def on_files(files: Files, config: Any) -> Files:
    theirs = [file for file in files if file.src_dir != config.docs_dir]
    paths = (str(path.relative_to(ROOT)) for each in PUBLISHED for path in ROOT.glob(each))
    return Files([*theirs, *(File(path, str(ROOT), config.site_dir, False) for path in paths)])


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "docs/api.md":
        return markdown
    entries = defaultdict(list)
    for module in je, je.plot, je.metrics:
        for name in sorted(dir(module), key=str.lower):
            value = getattr(module, name)
            is_defined = inspect.isclass(value) or inspect.isfunction(value)
            if is_defined and name[0] != "_" and value.__module__.startswith(module.__name__):
                folder = "metrics" if module is je.metrics else value.__module__.split(".")[1]
                entries[SECTIONS.get(folder, "Batches")].append(f"::: {value.__module__}.{name}")
    parts = [
        "\n\n".join([f"## {title}", *entries[title]]) for title in ("Batches", *SECTIONS.values())
    ]
    return "\n\n".join(["# API reference", "Every name, after `import jaxeit as je`.", *parts])
