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
from jaxeit.arteries.wall import EVERY, shape_at
from jaxeit.backend.arrays import Floats, Indices, Numbers, namespace

SEPARATING = 0.035  # the wall's slope, 2°, at which half of the loss arises
JET_LENGTH = 8  # radii: past a straight stretch that is longer, a widening makes a new jet
FLAT = 1e-6  # a relative change in radius that is none


def widening(network: Network) -> Numbers:
    """(vessels,) the largest ratio of areas by which a plain vessel's lumen opens, so that it has
    an expansion loss; 1 or less if it has none."""
    xp, count = namespace(network), len(network.topology)
    start, end = radii = _end_radii(network).reshape(2, -1)
    before, after = _beyond(network, radii.ravel()).reshape(2, -1) / radii
    # A contraction widens for backflow, which matters where vessels are drawn against the flow.
    is_against = (network.topology.opposite[:count] >= 0) & (
        network.topology.opposite[:count] < count
    )
    slope = (end - start) / network.length
    along = xp.where(slope > SEPARATING / 2, end / start, 1)
    along = xp.where(slope < -3 * SEPARATING, start / end, along)
    ratio = xp.maximum(xp.maximum(after * along, along), xp.where(is_against, before, 1))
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
    return network.expansion_loss / 2 * ((throat**-2 - wide**-2) / np.pi) ** 2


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
    stretch = network.length[vessel] * _stretches(block, network)
    steep = (((right - left) / length) / SEPARATING) ** 4
    coefficient = network.expansion_loss[vessel] * block.row.is_cell

    def towards(side: int, entry: Array, exit_: Array) -> tuple[Array, Array]:
        """For flow towards the vessels' ends if `side` is 1, and their starts if it is -1."""
        has_next = np.roll(block.row.is_cell, -side)
        next_ = jnp.where(has_next, jnp.roll(entry, -side), beyond[vessel + count * (side > 0)])
        opens = exit_ > entry * (1 + FLAT)
        keeps_jet = opens | ((exit_ > entry * (1 - FLAT)) & (stretch < JET_LENGTH * entry))
        source = _upstream(block, side)
        is_fed = keeps_jet & (entry > exit_[source] * (1 - FLAT))
        source = jnp.where(is_fed, source, slots)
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
        abrupt = jnp.maximum(1 - (exit_ / next_) ** 8, 0)
        entrance = abrupt * jnp.maximum(1.64 * exit_ - 0.085 * stretch, 0) * (middle / exit_) ** 4
        return coefficient / 2 * (within + step), (coefficient > 0) * entrance

    (forward, exit_length), (backward, entry_length) = (
        towards(1, left, right),
        towards(-1, right, left),
    )
    return forward, backward, exit_length + entry_length


def _end_radii(network: Network) -> Numbers:
    """(2 vessels,) at the starts, then at the ends."""
    return shape_at(network, EVERY, np.array([[0.0], [1.0]])).radius.ravel()


def _beyond(network: Network, radii: Numbers) -> Numbers:
    """(2 vessels,) the radius that each end opens into: that of the only other vessel there, or of
    the widest that it divides into. Elsewhere it is the end's own."""
    topology, xp = network.topology, namespace(radii)
    (starts, ends), nodes, count = topology.ends, topology.node_count, len(topology)
    if xp is np:
        np.maximum.at(widest := np.zeros(nodes), starts, radii[:count])
    else:
        widest = jnp.zeros(nodes, radii.dtype).at[starts].max(radii[:count])
    divides = (np.bincount(ends)[ends] == 1) & (np.bincount(starts, minlength=nodes)[ends] > 1)
    own = xp.concatenate([radii[:count], xp.where(divides, widest[ends], radii[count:])])
    return xp.where(topology.opposite >= 0, radii[topology.opposite], own)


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
