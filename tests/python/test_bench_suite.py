"""The file of figures and its plots. No benchmark runs here."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADER = "part,machine,case,unit,stoker,peer,peer_name\n"


def row(machine, test, stoker, peer):
    return f'models,{machine},"1b-q4_0, {test}",tokens/s,{stoker},{peer},llama.cpp\n'


def merge(kept, *files):
    command = [sys.executable, ROOT / "bench/suite.py", "--figures", kept, "--merge", *files]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_merge_replaces_only_its_own_figures_and_draws_losses(tmp_path):
    kept, fresh = tmp_path / "kept.csv", tmp_path / "fresh.csv"
    kept.write_text(HEADER + row("A", "pp512", 30, 10) + row("B", "pp512", 20, 10))
    fresh.write_text(HEADER + row("B", "pp512", 40, 10) + row("B", "tg128", 5, 10))
    assert merge(kept, fresh).returncode == 0
    assert kept.read_text() == fresh.read_text().replace(HEADER, HEADER + row("A", "pp512", 30, 10))

    plot = tmp_path / "plots/models.svg"
    drawn = plot.read_text()
    assert all(ratio in drawn for ratio in ("3.00x", "4.00x", "0.50x"))
    plot.unlink()
    assert merge(kept).returncode == 0
    assert plot.read_text() == drawn


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("a,b\n", "is not a file of figures"), (HEADER + row("A", "pp512", "fast", 1), "line 2")],
)
def test_a_bad_file_is_named_and_changes_nothing(tmp_path, text, complaint):
    kept, bad = tmp_path / "kept.csv", tmp_path / "bad.csv"
    kept.write_text(before := HEADER + row("A", "pp512", 30, 10))
    bad.write_text(text)
    result = merge(kept, bad)
    assert result.returncode == 1
    assert "bad.csv" in result.stderr
    assert complaint in result.stderr
    assert kept.read_text() == before
