"""The adult against the Pulse Wave Database: `python -m experiments.adult --data DIR`.

`DIR` holds the folders `pwdb` and `networks`. The database's waves are simulated, by Nektar1D.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import jaxeit as je
from experiments import common
from experiments.pulse_waves import resampled, rms
from jaxeit.arteries.anatomy import BED_SHARE
from jaxeit.arteries.network import Site
from jaxeit.arteries.wall import wall_at
from jaxeit.backend.arrays import Floats

Row = dict[str, Any]
COMPARED = "aortic_root", "carotid", "brachial", "femoral"
FEMORAL_CANDIDATES = ("a44", 0.0), ("a44", 0.5), ("a46", 0.0), ("a46", 0.25), ("a46", 0.5)
AORTA = "aortic_root", "a27", "a39"
AGES = np.arange(25, 76, 10)
PUBLISHED = np.ones(3)  # the arms' and the legs' impedance, and the beds' share
SPACING = 0.002  # seconds between the database's samples
INFLOW_ROWS = 500


class Subject(NamedTuple):
    """A row of the truth table; (4, T) pressures in Pa; and the (T,) inflow in m³/s."""

    truth: np.void
    pressure: Floats
    inflow: Floats

    @property
    def t(self) -> Floats:
        return SPACING * np.arange(len(self.inflow))

    @property
    def period(self) -> float:
        return SPACING * len(self.inflow)


def read_subjects(data: Path) -> list[Subject]:
    """The six baseline subjects come first."""
    subjects = []
    for truth in np.genfromtxt(data / "pwdb" / "truth.csv", delimiter=",", names=True):
        path = data / "pwdb" / f"s{truth['subject']:04.0f}.csv"
        table = np.loadtxt(path, delimiter=",", skiprows=1).T
        subjects.append(Subject(truth, table[1:5] * je.MMHG, table[5] * 1e-6))
    return subjects


def the_model() -> je.Arteries:
    sites: list[Site] = [*COMPARED, *AORTA[1:]]
    sites += [place for place in FEMORAL_CANDIDATES if place != ("a46", 0.0)]
    return je.cohort_model(
        je.Adult.factorial(), sites=sites, samples=400, accuracy=5e-3, tolerance=1e-4
    )


def given_inflow(
    model: je.Arteries, person: je.Adult, subject: Subject, beds: Floats | None = None
) -> Floats:
    """(4, T) pressures at the subject's times.

    Args:
        beds: in place of the fitted ones, the arms' and the legs' impedance and the beds' share.
    """
    if beds is not None:
        drop = (person.mean_pressure - person.outlet_pressure) * beds[2] / BED_SHARE
        values = {"arm_impedance": beds[0], "leg_impedance": beds[1]}
        values["mean_pressure"] = person.outlet_pressure + drop
        person = je.Adult(**person.parameters | values)
    shares = np.linspace(0, 1, INFLOW_ROWS)  # one table's times, so that one program serves all
    flows = np.interp(shares * subject.period, subject.t, subject.inflow, period=subject.period)
    inlets = [je.FlowTable(shares, flows)]
    beat = model(person.network().replace(inlets=inlets, heart_rate=60 / subject.period)).check()
    return resampled(beat, beat.pressure[: len(COMPARED)], subject.t)


def calibration(model: je.Arteries, people: je.Adult, subjects: list[Subject]) -> Row:
    """The three fitted numbers: the impedances from the waves' shapes, and the beds' share from the
    median of the mean pressures. The database's runs fill from zero pressure for only 6.5 s."""
    filling = np.array([x.truth["R_T_Wk"] * x.truth["C_T_art"] for x in subjects])

    def misses(beds: Floats) -> tuple[list[Floats], Floats]:
        found = [
            given_inflow(model, people[i], x, beds) - x.pressure for i, x in enumerate(subjects)
        ]
        pulses = [np.ptp(x.pressure, axis=1, keepdims=True) for x in subjects]
        shapes = [(x - x.mean()) / pulse for x, pulse in zip(found, pulses, strict=True)]
        return shapes, np.array([x.mean() for x in found]) / je.MMHG

    def residuals(beds: Floats) -> Floats:
        shapes, means = misses(beds)
        return np.concatenate([*map(np.ravel, shapes), [100 * np.median(means)]])

    fitted = least_squares(residuals, PUBLISHED, diff_step=0.01, xtol=3e-3).x
    result: Row = dict(zip(("arm_impedance", "leg_impedance", "bed_share"), fitted, strict=True))
    for name, beds in ("published", PUBLISHED), ("fitted", fitted):
        shapes, means = misses(beds)
        result[f"{name}_shape_error_percent"] = 100 * np.median(list(map(rms, shapes)), axis=0)
        result[f"{name}_mean_excess_mmHg"] = {
            "median": np.median(means),
            "fastest_quarter": means[filling < np.quantile(filling, 0.25)].mean(),
            "slowest_quarter": means[filling > np.quantile(filling, 0.75)].mean(),
        }
    return result


def errors(pressure: Floats, subject: Subject) -> Floats:
    """(4,) RMS, in percent of the pulse pressure."""
    return 100 * rms(pressure - subject.pressure) / np.ptp(subject.pressure, axis=1)


def by_age_alone(model: je.Arteries, subject: Subject) -> Row:
    network = je.builtin_network("adult", age=subject.truth["age_y"])
    beat = model(network).check()
    root, carotid, brachial, femoral = np.asarray(beat.pressure[:4])
    row: Row = {"age": subject.truth["age_y"]}
    for name in "aortic_root", "brachial":
        waves = beat.pressure[beat.index(name)], subject.pressure[COMPARED.index(name)]
        for source, wave in zip(("mmHg", "database_mmHg"), waves, strict=True):
            row[f"{name}_{source}"] = np.array(je.pressures(wave)[:2]) / je.MMHG
    path = np.diff(network.distances(["carotid", "femoral"]))[0]
    closing = root[(beat.t > 0.25) & (beat.t < 0.35)]
    return row | {
        "wave_speed_m_per_s": je.pulse_wave_velocity(beat.t, carotid, femoral, path),
        "database_wave_speed_m_per_s": je.pulse_wave_velocity(
            subject.t, subject.pressure[1], subject.pressure[3], path
        ),
        "augmentation_index": je.augmentation_index(beat.t, root),
        "database_augmentation_index": je.augmentation_index(subject.t, subject.pressure[0]),
        "amplification": np.ptp(brachial) / np.ptp(root),
        "database_amplification": np.ptp(subject.pressure[2]) / np.ptp(subject.pressure[0]),
        "peak_aortic_m_per_s": np.array([beat.velocity[beat.index(x)].max() for x in AORTA]),
        "notch_mmHg": (closing - np.minimum.accumulate(closing)).max() / je.MMHG,
    }


def femoral_site(model: je.Arteries, subjects: list[Subject]) -> Row:
    """By how many milliseconds the foot at each place follows that of the database's wave."""
    lags = []
    for subject in subjects:
        beat = model(je.builtin_network("adult", age=subject.truth["age_y"]))
        waves = beat.pressure[np.array([beat.index(x) for x in FEMORAL_CANDIDATES])]
        lags.append(je.foot(beat.t, waves) - je.foot(subject.t, subject.pressure[3]))
    names = ["{} at {:g}".format(*place) for place in FEMORAL_CANDIDATES]
    return dict(zip(names, 1e3 * np.mean(lags, axis=0), strict=True))


def in_design(subjects: list[Subject]) -> tuple[je.Adult, Row]:
    """Each subject's place in the factorial design, by the truth table and not by the waves; and
    the RMS percentages by which those people miss the table."""

    def totals(person: je.Adult) -> dict[str, Any]:
        network = person.network()
        wall = wall_at(network, positions=np.linspace(0.05, 0.95, 10)[:, None])
        total = (network.proximal_resistance + network.distal_resistance)[outlets]
        stored = network.length / wall.elastance(wall.rest_area) / network.density
        return {
            "period_s": network.period,
            "sv_mL": person.stroke_volume * 1e6,
            "lvet_s": person.ejection_time,
            "root_radius_m": network.proximal_radius[0],
            "R_T_Wk": 1 / (1 / total).sum(),
            "C_T_art": stored.mean(axis=0).sum(),
            "C_T_Wk": network.compliance.sum(),
        }

    people, outlets = je.Adult.factorial(), np.flatnonzero(je.builtin_network("adult").compliance)
    ours = je.simulate(totals, people)
    misses = np.array([[ours[name] / each.truth[name] - 1 for name in ours] for each in subjects])
    rows = (misses**2).sum(axis=1).argmin(axis=1)
    left = misses[np.arange(len(rows)), :, rows]
    return people[rows], dict(zip(ours, 100 * rms(left.T), strict=True))


def population(model: je.Arteries, subjects: list[Subject]) -> Row:
    people, table = in_design(subjects)
    pairs = [(people[row], subject) for row, subject in enumerate(subjects)]
    result: Row = {"subjects": len(pairs), "truth_table_rms_percent": table}
    beats = [model(person.network()).check() for person, _ in pairs]
    ours = np.array([je.pressures(np.asarray(beat.pressure[:4])) for beat in beats])
    excess = (ours - [je.pressures(each.pressure) for each in subjects]) / je.MMHG
    for kind, name in enumerate(("systolic", "diastolic")):
        result[f"{name}_mean_mmHg"] = excess[:, kind].mean(axis=0)
        result[f"{name}_sd_mmHg"] = excess[:, kind].std(axis=0)
    return result | calibration(model, people, subjects)


def inflow_error(times: Floats, flow: Floats, period: float) -> Row:
    """Of both inlets with this inflow's onset, volumes and times, in percent of its peak."""
    t = np.arange(2000) / 2000 * period
    flow = np.interp(t, times, flow, period=period)
    flow = np.roll(flow, -np.flatnonzero(flow[: flow.argmax()] < 0.01 * flow.max())[-1])
    peak, volume = flow.argmax(), flow.mean() * period
    end, back = t[peak + np.argmax(flow[peak:] <= 0)], -flow.clip(max=0).mean() * period
    inlets = je.Ejection(volume, end, t[peak], back, None), je.HalfSine(volume, end)
    return {
        type(x).__name__: 100 * rms(x.means(len(t), period) - flow) / flow.max() for x in inlets
    }


def inflows(data: Path, subject: Subject) -> Row:
    result = {"database": inflow_error(subject.t, subject.inflow, subject.period)}
    for name in "adan56", "aorta":
        times, flow = np.loadtxt(data / "networks" / f"{name}_inlet.dat").T
        result[name] = inflow_error(times, flow, times[-1])
    return result


def random_cohort(count: int) -> Row:
    """The mean and the standard deviation of each score against healthy people."""
    cohort = je.simulate_cohort(je.Adult.random(count))
    counts = {"converged": cohort.waves.converged.sum(), "plausible": cohort.plausible.sum()}
    return {"people": count, **counts, **{k: [x.mean(), x.std()] for k, x in cohort.scores.items()}}


def picture(subjects: list[Subject], runs: list[Floats]) -> Figure:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    for axes, row in zip(figure.subplots(3, 4, sharex=True, sharey="row"), (0, 2, 5), strict=True):
        subject = subjects[row]
        for ax, name, ours, theirs in zip(axes, COMPARED, runs[row], subject.pressure, strict=True):
            ax.plot(subject.t, theirs / je.MMHG, "k", linewidth=1, label="Nektar1D")
            ax.plot(subject.t, ours / je.MMHG, label="adult, given the inflow")
            ax.set_title(f"{name}, {subject.truth['age_y']:g} years")
        axes[0].set_ylabel("Pressure (mmHg)")
    figure.supxlabel("Time (s)")
    figure.axes[0].legend(loc="lower center")
    return figure


def main() -> None:
    options = common.arguments(__doc__, "arteries")
    subjects, model = read_subjects(options.data), the_model()
    six = [(je.Adult(subject.truth["age_y"]), subject) for subject in subjects[: len(AGES)]]
    settings = {"default": None, "published": PUBLISHED}
    runs = {name: [given_inflow(model, *x, beds) for x in six] for name, beds in settings.items()}
    results: Row = {"sites": " ".join(COMPARED)}
    for name, waves in runs.items():
        found = (errors(*each) for each in zip(waves, subjects, strict=False))
        results[f"error_percent_{name}"] = dict(zip(map(str, AGES), found, strict=True))
    results["by_age_alone"] = [by_age_alone(model, subject) for _, subject in six]
    results["femoral_lag_ms"] = femoral_site(model, subjects[: len(AGES)])
    results["inflow_error_percent"] = inflows(options.data, subjects[0])
    if not options.quick:
        results["population"] = population(model, subjects[len(AGES) :])
        results["random_cohort"] = random_cohort(256)
    common.save(options.out, "adult", results, {"adult": picture(subjects, runs["default"])})


if __name__ == "__main__":
    main()
