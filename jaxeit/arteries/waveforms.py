"""What a run returns."""

import equinox as eqx
import jax
import numpy as np

from jaxeit.arteries.failures import Failure, SimulationError, describe
from jaxeit.arteries.grid import Grid
from jaxeit.arteries.network import Site, locate
from jaxeit.arteries.scheme import State
from jaxeit.backend.arrays import Numbers


class Waveforms(eqx.Module):
    """Waves at a model's sites, in SI units. A batch adds a leading axis to everything.

    Attributes:
        t: (T,) seconds from the inflow's time 0, evenly spaced, without the closing sample.
        pressure, flow, area: (sites, T). They are NaN if the run failed.
        inlets, outlets: by the vessel's label and then by name, the (T,) waves inside couplings,
            such as a ventricle's volume.
        wave_speed, impedance: (sites,) at the mean area, in m/s and Pa s/m³.
        residual: the largest change over the last beat, anywhere in the network, as a share of
            the pulse pressure at the inlet.
        converged: whether the waves are sound: no limit was broken and, unless the run was a
            transient one, the beat repeats.
        beats: how many were computed.
        failure: the cause, vessel and time if not `converged`; `check` puts it in words.
        state: at the end, for `Arteries.transient` to go on from: areas over those at rest,
            velocities, and the couplings' states.
    """

    t: Numbers
    pressure: Numbers
    flow: Numbers
    area: Numbers
    inlets: dict[str, dict[str, Numbers]]
    outlets: dict[str, dict[str, Numbers]]
    wave_speed: Numbers
    impedance: Numbers
    residual: Numbers
    converged: Numbers
    beats: Numbers
    failure: Failure
    state: State
    grid: Grid = eqx.field(static=True)

    @property
    def velocity(self) -> Numbers:
        """(sites, T) m/s, the mean over the cross-section."""
        return self.flow / self.area

    @property
    def diameter(self) -> Numbers:
        """(sites, T) metres, of the lumen."""
        return 2 * (self.area / np.pi) ** 0.5

    @property
    def sites(self) -> list[tuple[str, float]]:
        """Each row's vessel, and position along it."""
        return [(self.grid.topology.labels[vessel], at) for vessel, at in self.grid.sites]

    @property
    def names(self) -> list[str | None]:
        """For each row: the site's name, if it has one."""
        named = {place: name for name, place in reversed(self.grid.topology.named_sites.items())}
        return [named.get(place) for place in self.grid.sites]

    @property
    def titles(self) -> list[str]:
        """For each row: the site's name; or else the vessel's label and name, and the position
        unless it is the middle."""
        labels, names = self.grid.topology.labels, self.grid.topology.names
        return [
            name
            or f"{labels[vessel]} {names[vessel]}".strip() + ("" if at == 0.5 else f" at {at:g}")
            for name, (vessel, at) in zip(self.names, self.grid.sites, strict=True)
        ]

    def __getitem__(self, sample: int | slice | Numbers) -> "Waveforms":
        """One sample of a batch, or several."""
        if np.ndim(self.converged) == 0:
            raise ValueError("This is one run, not a batch. For a site's row, use `index`.")
        return jax.tree.map(lambda part: part[sample], self)

    def index(self, site: Site) -> int:
        """A site's row."""
        place = locate(self.grid.topology, site)
        if place not in self.grid.sites:
            raise ValueError(f"The model does not sample {site!r}. Add it to the model's `sites`.")
        return self.grid.sites.index(place)

    def check(self) -> "Waveforms":
        """Raise a `SimulationError` for the first sample that failed, if any; else return self."""
        for sample in np.argwhere(~np.asarray(self.converged)).tolist():
            failure = Failure(*(np.asarray(part)[tuple(sample)] for part in self.failure))
            which = f"Sample {', '.join(map(str, sample))}: " if sample else ""
            raise SimulationError(which + describe(failure, self.grid.topology))
        return self
