"""Open a page in headless Chromium."""

import os
import subprocess
from pathlib import Path

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)


def rendered(page: Path, scratch: Path) -> str:
    """Its HTML once its scripts have run."""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    line = ["chromium", *FLAGS.split(), *as_root, f"--user-data-dir={scratch / 'chromium'}"]
    return subprocess.check_output(
        [*line, page.absolute().as_uri()], stderr=subprocess.DEVNULL, encoding="utf-8", timeout=60
    )
