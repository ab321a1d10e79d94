"""Rewrites operators.md from the operator records of the installed package."""

import inspect
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

import stoker

Row = dict[str, Any]

PAGE = Path(__file__).with_name("operators.md")
HEAD = """# Operators

<!-- Written by `./dev docs` from the operators' records. -->

Each operator is shown as Python calls it, and also takes `out` and `contract`. In C++ the inputs
come first, and then a struct of the options; the headers in `include/stoker/ops/` say more of each.
`None` is an option that is left out. Where an operator needs one, its error names it.

The dtypes are those of the values. *Floats* are f64, f32, f16 and bf16; *integers* are u8, i8, i16,
i32, u32 and i64; *any* adds f8e4m3 and bool. Every operator has a kernel for each of them on the
CPU, CUDA and Vulkan. [What each kernel guarantees](#guarantees) follows the operators.

| operator | result | dtypes |
|---|---|---|
"""
GUARANTEES_HEAD = """
## Guarantees

A kernel serves the [contracts](contracts.md) of its precision and of any looser one. It is
repeatable unless its line says otherwise. [The errors](contracts.md#error-bounds) *t* and *ε*
depend on the dtype. Where a kernel's guarantee differs by its first input's dtype, that is in
brackets. `quantize` has many right results, and is held to its RMS error. `stoker ops NAME` gives
every signature.

| operators | promise | error | CPU | CUDA | Vulkan |
|---|---|---|---|---|---|
"""
BACKENDS = ["cpu", "cuda", "vulkan"]
SUMMATION_BOUNDS = {"f64": 1e-11, "f32": 2e-5, "f16": 2e-3, "bf16": 1.2e-2}
EPSILONS = {2.0**-52, 2.0**-23}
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
    summary = (
        function.__doc__.splitlines()[0].removesuffix(".").replace("|", r"\|").replace("*", r"\*")
    )
    return f"| `{name}{signature.replace(parameters=own)}` | {summary} | {name_dtypes(dtypes)} |\n"


def promise_of(row: Row) -> str:
    guarantee = row["guarantee"]
    words = [guarantee["precision"]]
    words += [] if guarantee["repeatable"] else ["not repeatable"]
    words += ["batch-invariant"] if guarantee["batch_invariant"] else []
    return ", ".join(words)


def error_of(row: Row) -> str:
    bound = row["guarantee"]["error"]
    terms = []
    if ulps := bound["ulps"]:
        terms.append(f"{ulps:g} ULP")
    if absolute := bound["absolute"]:
        terms.append("*ε*" if absolute in EPSILONS else f"{absolute:.2g}")
    if relative := bound["relative"]:
        is_usual = relative == SUMMATION_BOUNDS.get(row["dtypes"][-1])
        terms.append("*t*" if is_usual else f"*t* = {relative:.2g}")
    allowance = " + 8-bit activations" if bound["rounds_activations"] else ""
    return (" or ".join(terms) or "exact") + allowance


def guarantees_of(rows: list[Row]) -> tuple[str, ...]:
    """Of one operator: a line for each guarantee, with the kernels that give it."""
    kernels: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in rows:
        guarantee = f"{promise_of(row)} | {error_of(row)}"
        kernels[row["backend"], row["kernel"]][guarantee].add(row["dtypes"][0])
    lines: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (backend, kernel), guarantees in kernels.items():
        for guarantee, dtypes in guarantees.items():
            where = f" ({name_dtypes(dtypes)})" if len(guarantees) > 1 else ""
            lines[guarantee][backend].append(f"`{kernel}`{where}")
    return tuple(
        " | ".join([guarantee, *(", ".join(names[backend]) for backend in BACKENDS)])
        for guarantee, names in sorted(lines.items())
    )


def page() -> str:
    listing = subprocess.run(["stoker", "ops", "--json"], capture_output=True, check=True).stdout
    rows = defaultdict(list)
    for row in json.loads(listing):
        rows[row["op"]].append(row)
    text = HEAD
    alike = defaultdict(list)
    for name in [name for name in stoker.ops.__all__ if name in rows]:
        text += line_of(name, getattr(stoker.ops, name), {row["dtypes"][0] for row in rows[name]})
        alike[guarantees_of(rows[name])].append(f"`{name}`")
    text += GUARANTEES_HEAD
    for (first, *others), names in alike.items():
        text += f"| {', '.join(names)} | {first} |\n" + "".join(
            f"| | {line} |\n" for line in others
        )
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
