"""Train `pretrained("arteries55")` into the package: `python -m experiments.arterial_ensemble`."""

import argparse
from pathlib import Path

import jaxeit as je
from jaxeit.apps.pretrained import path_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=24_000)
    parser.add_argument("--out", type=Path, default=path_of("arteries55"))
    options, patient = parser.parse_args(), je.Patient()
    cohort = patient.cohort(options.samples, seed=2)
    ensemble, history = je.train_ensemble(patient, cohort, steps=options.steps)
    ensemble.save(options.out)
    print(f"Validation loss {history.validation.min():.5f}")


if __name__ == "__main__":
    main()
