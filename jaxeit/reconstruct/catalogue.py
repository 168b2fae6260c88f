"""The methods and priors by their names on the command line."""

from jaxeit.reconstruct.methods import ART, GREIT, GVSPM, TSVD, BackProjection, Landweber, Tikhonov
from jaxeit.reconstruct.priors import (
    NOSER,
    GaussianField,
    Identity,
    Laplacian,
    Prior,
    TotalVariation,
)
from jaxeit.reconstruct.problem import Method

PRIORS: dict[str, Prior] = {
    "gaussian": GaussianField(),
    "laplacian": Laplacian(),
    "noser": NOSER(),
    "tikhonov": Identity(),
    "tv": TotalVariation(),
}
METHODS: dict[str, Method] = {
    **{name: Tikhonov(prior) for name, prior in PRIORS.items()},
    "greit": GREIT(),
    "tsvd": TSVD(),
    "landweber": Landweber(),
    "art": ART(),
    "gvspm": GVSPM(),
    "lbp": BackProjection(),
}
