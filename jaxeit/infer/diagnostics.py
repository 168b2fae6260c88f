"""Whether Markov chains have mixed."""

import numpy as np

from jaxeit.arrays import Floats


def r_hat_and_ess(table: Floats) -> tuple[Floats, Floats]:
    """Split R-hat and the effective sample size, for each column of (chains, draws, columns).

    Both are of the values' ranks, which heavy tails cannot upset. A chain that never moved fails.
    """
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
    from scipy.special import ndtri
    from scipy.stats import rankdata

    ranks = rankdata(table.reshape(-1, table.shape[-1]), axis=0)
    scores = ndtri((ranks - 0.375) / (len(ranks) + 0.25)).reshape(table.shape)
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = np.maximum(split_gelman_rubin(scores), split_gelman_rubin(abs(scores)))
        ess = effective_sample_size(scores)
    # Draws that alternate about the mean can make the estimate negative, or huge.
    ess = np.where(ess < 0, np.inf, ess).clip(max=len(ranks) * np.log10(len(ranks)))
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf), np.nan_to_num(ess)
