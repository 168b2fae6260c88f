"""The pressure that blood loses where a lumen widens, from the geometry alone.

A jet that leaves a throat of area A1 for a lumen of area A0 loses the head
(Kt / 2) (Q / A1 - Q / A0)², by Young and Tsai. Seeley and Young lengthen the throat's viscous loss
from L to 0.83 L + 1.64 D1. A gradual widening shares the first loss among its cells, and has none
if it is too gentle for the flow to separate.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeit.arteries.grid import VesselBlock
from jaxeit.arteries.network import Network
from jaxeit.arteries.wall import EVERY, Vessels, shape_at
from jaxeit.backend.arrays import Floats, Indices, Numbers, namespace

SEPARATING = 0.035  # the wall's slope, 2°, at which half of the loss arises
JET_LENGTH = 8  # radii: past a straight stretch that is longer, a widening makes a new jet
WIDER = 1.05  # times a throat's radius, are the vessels at its ends
BLUNT_PLUG = 1.52  # Young and Tsai's Kt
FLAT = 1e-6  # a relative change in radius that is none


def widening(network: Network, backflow: bool = True) -> Numbers:
    """(vessels,) the largest ratio of areas by which a plain vessel's lumen opens, so that it has
    an expansion loss; 1 if it has none.

    Args:
        backflow: whether a contraction counts, which opens only for flow against the vessel.
    """
    xp, (start, end) = namespace(network), (radii := _end_radii(network).reshape(2, -1))
    before, after = _beyond(network, radii.ravel()).reshape(2, -1) / radii
    slope = (end - start) / network.length
    ratio = xp.where(slope > SEPARATING / 2, end / start, 1) * xp.maximum(after, 1)
    if backflow:
        back = xp.where(slope < -3 * SEPARATING, start / end, 1) * xp.maximum(before, 1)
        ratio = xp.maximum(ratio, back)
    return xp.where(network.expansion_loss > 0, ratio**2, 1)


def jet_loss(network: Network) -> Floats:
    """(vessels,) roughly, for planning: the head that each loses over its flow's square."""
    radii = _end_radii(network)
    throat, wide = (
        radii.reshape(2, -1).min(axis=0),
        _beyond(network, radii)[len(network.topology) :],
    )
    wide = np.where(widening(network) > 1, wide, throat)
    for vessel, knots in network.knots.items():
        along = shape_at(network, vessel, knots).radius
        throat[vessel], wide[vessel] = along.min(), along[along.argmin() :].max()
    has_lesion = np.isin(np.arange(len(throat)), [each.vessel for each in network.lesions])
    return _coefficients(network, EVERY, has_lesion) / 2 * ((throat**-2 - wide**-2) / np.pi) ** 2


def expansion_losses(
    block: VesselBlock, network: Network, radii: tuple[Numbers, Numbers, Numbers]
) -> tuple[Array, Array, Array]:
    """(slots,) the head lost over the velocity's square, for forward and for backward flow; and
    the length to add for friction.

    Args:
        radii: (slots,) at each cell's start, middle and end.
    """
    left, middle, right = map(jnp.asarray, radii)
    vessel, count, slots = block.row.vessel, len(network.topology), np.arange(len(block.row.vessel))
    beyond = _beyond(network, _end_radii(network))
    length = network.length[vessel] * np.where(
        block.row.is_cell, np.ptp(block.row.edges, axis=0), 1
    )
    stretch = network.length[vessel] * (shares := _stretches(block, network))
    steep = (((right - left) / length) / SEPARATING) ** 4
    coefficient = _coefficients(network, vessel, shares < 1) * block.row.is_cell

    def towards(side: int, entry: Array, exit_: Array) -> tuple[Array, Array]:
        """For flow towards the vessels' ends if `side` is 1, and their starts if it is -1."""
        has_next = np.roll(block.row.is_cell, -side)
        next_ = jnp.where(has_next, jnp.roll(entry, -side), beyond[vessel + count * (side > 0)])
        opens = exit_ > entry * (1 + FLAT)
        keeps_jet = opens | ((exit_ > entry * (1 - FLAT)) & (stretch < JET_LENGTH * entry))
        upstream = _upstream(block, side)
        is_fed = keeps_jet & (entry > exit_[upstream] * (1 - FLAT))
        source = jnp.where(is_fed, upstream, slots)
        for _ in range(len(slots).bit_length()):
            source = source[source]
        # The narrowest place since the lumen began to widen.
        jet = jnp.where(is_fed, exit_[source], entry)
        jet = jnp.where(keeps_jet[source], jnp.minimum(jet, entry[source]), jet)
        jet = jnp.where(keeps_jet, jet, exit_)

        def lost(radius: Array) -> Array:
            return jnp.maximum((middle / jet) ** 2 - (middle / radius) ** 2, 0) ** 2

        within = opens * steep / (1 + steep) * (lost(exit_) - lost(entry))
        step = jnp.maximum(lost(next_) - lost(exit_), 0)
        abrupt = jnp.maximum(1 - (exit_ / next_) ** 12, 0) ** 2
        entrance = abrupt * jnp.maximum(1.64 * exit_ - 0.085 * stretch, 0) * (middle / exit_) ** 4
        return coefficient / 2 * (within + step), (coefficient > 0) * entrance

    (forward, exit_length), (backward, entry_length) = (
        towards(1, left, right),
        towards(-1, right, left),
    )
    return forward, backward, exit_length + entry_length


def _coefficients(network: Network, vessels: Vessels, in_lesion: np.ndarray) -> Numbers:
    """A lesion has its loss even in a vessel that has none."""
    own = network.expansion_loss[vessels]
    return namespace(own).where(in_lesion & (own == 0), BLUNT_PLUG, own)


def _end_radii(network: Network) -> Numbers:
    """(2 vessels,) at the starts, then at the ends."""
    return shape_at(network, EVERY, np.array([[0.0], [1.0]])).radius.ravel()


def _beyond(network: Network, radii: Numbers) -> Numbers:
    """(2 vessels,) the radius that each end opens into.

    That is the widest at its node, if only one other vessel is there, or the vessel divides there,
    or it is a throat, with wider ones at both ends. The mouth of a mere branch opens into nothing.
    """
    topology, xp, count = network.topology, namespace(radii), len(network.topology)
    nodes, ends = topology.ends.ravel(), topology.ends[1]
    widest: Numbers = np.zeros(topology.node_count)
    if xp is np:
        np.maximum.at(widest, nodes, radii)
    else:
        widest = jnp.zeros(topology.node_count, radii.dtype).at[nodes].max(radii)
    divides = np.append(np.zeros(count, bool), np.bincount(ends)[ends] == 1)
    is_throat = (widest[nodes] > radii * WIDER).reshape(2, count).all(axis=0)
    opens = (topology.opposite >= 0) | divides | xp.tile(is_throat, 2)
    return xp.where(opens, widest[nodes], radii)


def _upstream(block: VesselBlock, side: int) -> Indices:
    """(slots,) the cell that such flow comes from, if in line in the block; else its own."""
    topology, slots = block.grid.topology, np.arange(len(block.row.vessel))
    count = len(topology)
    is_end, other = np.divmod(topology.opposite[block.row.vessel + count * (side < 0)], count)
    is_in_line = (is_end == (side > 0)) & block.members[other] & block.row.is_cell
    across = block.row.first[other] + (side > 0) * (block.grid.counts[other] - 1)
    return np.where(
        np.roll(block.row.is_cell, side), slots - side, np.where(is_in_line, across, slots)
    )


def _stretches(block: VesselBlock, network: Network) -> Numbers:
    """(slots,) the share of its vessel that the cell's lesion takes; 1 outside any."""
    shares = np.ones(len(block.row.vessel))
    for each in network.lesions:
        is_in = (block.row.vessel == each.vessel) & (block.row.position > each.start)
        shares[is_in & (block.row.position < each.end)] = each.end - each.start
    return shares
