"""Keep compiled code between runs of a command."""

import os

from platformdirs import user_cache_path

MAX_BYTES = 2**30


def keep_compiled_code() -> None:
    """Through JAX's own variables, which it reads on import; any that the user has set stand."""
    folder = user_cache_path("jaxeit")
    try:  # private, since the code is run, and may hold a user's data as constants
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:  # as on a cluster's node with no home
        return
    for name, value in {
        "JAX_COMPILATION_CACHE_DIR": folder / "compiled",
        "JAX_COMPILATION_CACHE_MAX_SIZE": MAX_BYTES,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }.items():
        os.environ.setdefault(name, str(value))
