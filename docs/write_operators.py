"""Rewrites operators.md from the operator records of the installed package."""

import inspect
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

import stoker

PAGE = Path(__file__).with_name("operators.md")
HEAD = """# Operators

<!-- Written by `./dev docs` from the operators' records. -->

Each operator is shown as Python calls it, and also takes `out` and `contract`. In C++ the inputs
come first, and then a struct of the options; the headers in `include/stoker/ops/` say more of each.
An option shown as `None` may be required.

The dtypes are those of the values. *Floats* are f64, f32, f16 and bf16; *integers* are u8, i8, i16,
i32, u32 and i64; *any* adds f8e4m3 and bool. Every operator has a kernel for each of them on the
CPU, CUDA and Vulkan. `stoker ops NAME` lists those kernels, with what each guarantees.

| operator | result | dtypes |
|---|---|---|
"""
FLOATS = {"f64", "f32", "f16", "bf16"}
INTEGERS = {"u8", "i8", "i16", "i32", "u32", "i64"}
FAMILIES = {"any": FLOATS | INTEGERS | {"f8e4m3", "bool"}, "floats": FLOATS, "integers": INTEGERS}


def name_dtypes(dtypes: set[str]) -> str:
    names = []
    for name, family in FAMILIES.items():
        if family <= dtypes:
            names.append(name)
            dtypes = dtypes - family
    return ", ".join(names + sorted(dtypes))


def line_of(name: str, function: Any, dtypes: set[str]) -> str:
    signature = inspect.signature(function)
    own = [p for p in signature.parameters.values() if p.name not in ("out", "contract")]
    summary = function.__doc__.replace("|", r"\|").replace("*", r"\*")
    return f"| `{name}{signature.replace(parameters=own)}` | {summary} | {name_dtypes(dtypes)} |\n"


def page() -> str:
    listing = subprocess.run(["stoker", "ops", "--json"], capture_output=True, check=True).stdout
    dtypes = defaultdict(set)
    for row in json.loads(listing):
        dtypes[row["op"]].add(row["dtypes"][0])
    names = [name for name in stoker.ops.__all__ if name in dtypes]
    return HEAD + "".join(line_of(name, getattr(stoker.ops, name), dtypes[name]) for name in names)


if __name__ == "__main__":
    PAGE.write_text(page())
