"""Arterial networks from files. `docs/network-files.md` describes the formats."""

from pathlib import Path

from jaxeit.arteries.inlets import Inlet
from jaxeit.arteries.network import Network
from jaxeit.backend.files import PathLike, reading
from jaxeit.io.openbf import read_openbf
from jaxeit.io.svonedsolver import read_svonedsolver
from jaxeit.io.vessel_table import read_vessel_table

MAX_BYTES = 2**23  # 10,000 vessels take about 3 MB
TABLES = ".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"


def read_network(path: PathLike, *, inlet: Inlet | None = None, any_size: bool = False) -> Network:
    """A network from an openBF YAML file, an svOneDSolver `.in` file, or a table of vessels.

    Args:
        inlet: takes the place of the file's only one, or of a table's default heart.
        any_size: accept values far from any artery's, which are otherwise taken for wrong units.
    """
    readers = dict.fromkeys((".yaml", ".yml"), read_openbf) | {".in": read_svonedsolver}
    readers |= dict.fromkeys(TABLES, read_vessel_table)
    with reading(path, MAX_BYTES):
        if (suffix := Path(path).suffix.lower()) not in readers:
            raise ValueError(
                "A network's file name ends in .yaml, .yml, .in, .csv, .tsv, .txt or .xlsx."
            )
        return readers[suffix](Path(path), inlet, any_size)
