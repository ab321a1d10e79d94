"""Measured figures, and the file that keeps the current ones."""

import csv
import json
import os
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import Path

# suite.py sets this to the file in which a benchmark leaves its figures.
NOTES = "STOKER_BENCH_NOTES"
LESS_IS_BETTER = {"us", "times"}


@dataclass(frozen=True)
class Figure:
    part: str
    machine: str
    case: str
    unit: str
    stoker: float
    peer: float
    peer_name: str

    @property
    def ratio(self) -> float:
        """Above 1 where Stoker wins."""
        return self.peer / self.stoker if self.unit in LESS_IS_BETTER else self.stoker / self.peer


def note(case: str, unit: str, stoker: float, peer: float, peer_name: str) -> None:
    """Hands a figure to suite.py, if that is what runs this benchmark."""
    if path := os.environ.get(NOTES):
        with Path(path).open("a") as file:
            print(json.dumps([case, unit, stoker, peer, peer_name]), file=file)


def note_seconds(case: str, stoker: float, peer: float, peer_name: str) -> None:
    note(case, "us", stoker * 1e6, peer * 1e6, peer_name)


def read(path: Path) -> list[Figure]:
    with path.open(newline="") as file:
        rows = csv.reader(file)
        if next(rows, None) != [field.name for field in fields(Figure)]:
            raise ValueError(f"{path} is not a file of figures")
        try:
            return [
                Figure(part, machine, case, unit, float(stoker), float(peer), peer_name)
                for part, machine, case, unit, stoker, peer, peer_name in rows
            ]
        except ValueError as error:
            raise ValueError(f"{path}, line {rows.line_num}: {error}") from None


def update(path: Path, fresh: Iterable[Figure]) -> None:
    """Each replaces the figure of its case on its machine. All others stay."""
    known = read(path) if path.exists() else []
    current = {(each.part, each.machine, each.case): each for each in (*known, *fresh)}
    partial = path.with_suffix(".partial")
    with partial.open("w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(field.name for field in fields(Figure))
        for figure in sorted(current.values(), key=lambda each: (each.part, each.machine)):
            rows.writerow(f"{x:.5g}" if isinstance(x, float) else x for x in astuple(figure))
    partial.replace(path)
