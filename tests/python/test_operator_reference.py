import runpy
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_the_operator_reference_is_current():
    page = runpy.run_path(DOCS / "write_operators.py")["page"]()
    assert "| `gelu_erf(x)` |" in page
    assert (DOCS / "operators.md").read_text() == page, "run ./dev docs"
