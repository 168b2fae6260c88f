"""Run a command in the project's own environment, and set that up first if needed.

    python3 run.py jaxeit demo
    python3 run.py pytest

The environment is `.venv`, with the versions in `requirements.lock`. It is made with Python 3.12
or newer when one can be found, since those get a faster JAX. Delete it to choose again.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LOCK = ROOT / "requirements.lock"
USABLE = "import sys, ensurepip, ssl, venv; sys.exit(sys.version_info < (3, 12))"


def best_python() -> str:
    """A Python from 3.12 on that can make an environment, on PATH or in pyenv; else this one."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    candidates: list[str | None] = [sys.executable]
    for minor in range(12, 16):
        candidates.append(shutil.which(f"python3.{minor}"))
        candidates += map(str, sorted(pyenv.glob(f"3.{minor}.*/bin/python"), reverse=True))
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", USABLE], capture_output=True).returncode == 0:
            return python
    return sys.executable


def set_up() -> None:
    """Install the locked versions and the project, unless they are there already."""
    recipe = LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    wanted, stamp = hashlib.sha256(recipe).hexdigest(), ENVIRONMENT / "installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not shutil.which("pip", path=PROGRAMS):
        subprocess.run([best_python(), "-m", "venv", ENVIRONMENT], check=True)
    print(f"Installing into {ENVIRONMENT}; this takes a minute or two.", file=sys.stderr)
    install = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*install, "-r", LOCK, "--editable", ROOT], check=True)
    stamp.write_text(wanted)


def main() -> int | str:
    """The command's exit status, or a message."""
    if len(sys.argv) < 2:
        return str(__doc__)
    try:
        set_up()
    except subprocess.CalledProcessError:
        return "Setting up failed; the cause is above."
    path = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", "")])
    program = shutil.which(sys.argv[1], path=path)
    if program is None:
        return f"No such command: {sys.argv[1]}"
    return subprocess.run([program, *sys.argv[2:]], env=os.environ | {"PATH": path}).returncode


if __name__ == "__main__":
    sys.exit(main())
