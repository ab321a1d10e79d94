"""Writes the type stubs of `stoker.ops` and `stoker.torch.ops` from the operators' records.

Usage: write_stubs.py FOLDER_OF_THE_NATIVE_MODULE OUTPUT_FOLDER
"""

import importlib
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace as Record

KINDS = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "scalar": "float",
    "ints": "int | Sequence[int] | Sequence[Sequence[int]]",
    "text": "str",
}


@dataclass
class Flavour:
    """How one of the two modules spells its types."""

    head: str
    operand: str
    kinds: dict[str, str]
    contract: str
    is_native: bool


NATIVE = Flavour(
    head="""\
from collections.abc import Callable, Sequence
from typing import Any, Protocol, overload

from stoker._native import Contract, Expr, Formula, PackedWeight, Tensor
from stoker._native import pack as pack

class _Array(Protocol):
    def __dlpack__(self) -> Any: ...
""",
    operand="_Array",
    kinds=KINDS | {"formula": "Formula | str | Callable[..., Expr | float]"},
    contract="contract: Contract | None = None",
    is_native=True,
)
TORCH = Flavour(
    head="""\
from collections.abc import Sequence
from typing import Any

from torch import Tensor, dtype
""",
    operand="Tensor",
    kinds=KINDS | {"formula": "str", "text": "str | dtype"},
    contract='precision: str = "standard", repeatable: bool = True, batch_invariant: bool = False',
    is_native=False,
)


def inputs_of(op: Record, flavour: Flavour) -> list[str]:
    if op.variadic:
        operand = flavour.operand
        return [f"{op.inputs[0].name}: {operand} | Sequence[{operand}]", f"*more: {operand}"]
    numbers = {
        parameter.name: KINDS[parameter.kind]
        for parameter in op.parameters
        if parameter.is_also_input
    }
    declared = []
    for each in op.inputs:
        types = [flavour.operand]
        if each.packable and flavour.is_native:
            types.append("PackedWeight")
        if each.name in numbers:
            types.append(numbers[each.name])
        if each.optional:
            types.append("None")
        declared.append(f"{each.name}: {' | '.join(types)}" + " = None" * each.has_default)
    return [*declared, "*"]


def parameters_of(op: Record, flavour: Flavour) -> list[str]:
    return [
        f"{each.name}: {flavour.kinds[each.kind]}{' | None' * (each.default is None)}"
        f" = {each.default!r}"
        for each in op.parameters
        if not each.is_also_input
    ]


def result_of(op: Record, flavour: Flavour) -> str:
    if op.updates:
        return "Any" if flavour.is_native else "None"
    if len(op.outputs) == 1:
        return "Tensor"
    # How many there are then depends on the arguments' values.
    return "Any" if op.outputs_vary else f"tuple[{', '.join(['Tensor'] * len(op.outputs))}]"


def forms_of(op: Record, flavour: Flavour) -> list[tuple[list[str], str]]:
    """The arguments and the result of each overload."""
    parameters = parameters_of(op, flavour)
    arguments = [*inputs_of(op, flavour), *parameters, flavour.contract]
    result = result_of(op, flavour)
    if op.updates or not flavour.is_native:
        return [(arguments, result)]
    # What is given as `out` comes back, whichever library's it is.
    forms = [([*arguments, "out: None = None"], result), ([*arguments, "out: object"], "Any")]
    if op.traceable and not any(each.optional for each in op.inputs):
        symbols = [f"{each.name}: Expr | float" for each in op.inputs]
        forms.append(([*symbols, "/", *(["*", *parameters] if parameters else [])], "Expr"))
    return forms


def stub_of(op: Record, flavour: Flavour) -> str:
    forms = forms_of(op, flavour)
    decorator = "@overload\n" if len(forms) > 1 else ""
    doc = textwrap.indent(f'"""{op.doc}\n"""', "    ")
    return "".join(
        f"\n{decorator}def {op.name}({', '.join(arguments)}) -> {result}:\n{doc}\n"
        for arguments, result in forms
    )


def main(native_folder: str, output_folder: str) -> None:
    sys.path.insert(0, native_folder)
    records = importlib.import_module("_native").records()
    for name, flavour in {"ops.pyi": NATIVE, "torch/ops.pyi": TORCH}.items():
        path = Path(output_folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(flavour.head + "".join(stub_of(op, flavour) for op in records))


if __name__ == "__main__":
    main(*sys.argv[1:])
