"""Notice when a global or a closure has changed a plain function since it was compiled."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core


def fingerprint(function: Callable[[Any], Any], example: Any) -> bytes:
    """Of what the function computes now. Add it to a cache's key, beside the function itself.

    A model that is a pytree carries its own values, and needs none.
    """
    if not jax.tree_util.treedef_is_leaf(jax.tree.structure(function)):
        return b""
    traced, digest = jax.make_jaxpr(lambda x: function(x))(example), hashlib.sha256()

    def add(value: Any) -> None:
        is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
            value.dtype, jax.dtypes.prng_key
        )
        digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())

    def walk(jaxpr: Any) -> None:
        for equation in jaxpr.eqns:
            plain = [x for x in equation.params.values() if isinstance(x, int | float | str)]
            digest.update(
                repr((equation.primitive.name, plain, [x.aval for x in equation.outvars])).encode()
            )
            for variable in equation.invars:
                if isinstance(variable, core.Literal):
                    add(variable.val)
            if equation.primitive.name != "jit":  # which has a cache of its own
                for inner in core.jaxprs_in_params(equation.params):
                    walk(inner)

    walk(traced.jaxpr)
    for constant in traced.consts:
        add(constant)
    return digest.digest()
