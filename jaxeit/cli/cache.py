"""Keep compiled code between runs of a command."""

import os

from platformdirs import user_cache_path

MAX_BYTES = 2**30


def keep_compiled_code() -> None:
    """Through JAX's own variables, which it reads on import; any that the user has set stand."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache_path("jaxeit")
    try:  # private, since the code is run, and may hold a user's data as constants
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:  # as on a cluster's node with no home
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_BYTES))
