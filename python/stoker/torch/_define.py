"""Makes a custom op of an operator's record, and the function that calls it."""

import json
from collections.abc import Callable
from types import SimpleNamespace as Record
from typing import Any

import torch

from stoker.torch._gradients import register_gradient
from stoker.torch._host import AS_NUMBER, DTYPE_NAMES, FRAMEWORK, LIBRARY, to_keywords
from stoker.torch._shapes import fake_outputs

SCHEMA_TYPES = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "scalar": "Scalar",
    "ints": "int[1]",  # It takes one integer, or a list of any length.
    "text": "str",
    "formula": "str",
}
CONTRACT = 'str precision="standard", bool repeatable=True, bool batch_invariant=False'


def schema_of(op: Record) -> str:
    inputs = []
    for index, each in enumerate(op.inputs):
        written = f"(a{index}!)" if op.updates and each.name in op.outputs else ""
        inputs.append(
            f"Tensor{written}{'?' * each.optional} {each.name}{'=None' * each.has_default}"
        )
    parameters = []
    for each in op.parameters:
        name = each.name + AS_NUMBER * each.is_also_input
        default = (
            json.dumps(each.default) if isinstance(each.default, str | tuple) else each.default
        )
        parameters.append(f"{SCHEMA_TYPES[each.kind]}{'?' * (default is None)} {name}={default}")
    arguments = [*(["Tensor[] inputs"] if op.variadic else inputs), "*", *parameters, CONTRACT]
    results = "Tensor[]" if op.outputs_vary else f"({', '.join(['Tensor'] * len(op.outputs))})"
    return f"{op.name}({', '.join(arguments)}) -> {'()' if op.updates else results}"


def register_update(op: Record) -> None:
    written = [index for index, each in enumerate(op.inputs) if each.name in op.outputs]

    def check(*inputs: torch.Tensor | None, **named: Any) -> None:
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
            raise RuntimeError(f"{op.name} works in place, and so needs torch.no_grad()")

    def run(*inputs: torch.Tensor | None, **named: Any) -> None:
        check(*inputs)
        FRAMEWORK.call(op.name, inputs, to_keywords(named))
        for index, x in enumerate(inputs):
            if index in written and x is not None:
                torch.autograd.graph.increment_version(x)

    register_kernels(op.name, run, check)


def register_function(op: Record) -> None:
    name, gives_list, call = op.name, op.outputs_vary, FRAMEWORK.call

    def run(*inputs: Any, **named: Any) -> Any:
        results = call(name, inputs, to_keywords(named) if named else named)
        if not gives_list:
            return results
        return list(results) if isinstance(results, tuple) else [results]

    def fake(*inputs: Any, **named: Any) -> Any:
        results = fake_outputs(name, inputs[0] if op.variadic else inputs, to_keywords(named))
        if gives_list:
            return results
        return tuple(results) if len(results) > 1 else results[0]

    register_kernels(name, run, fake)
    register_gradient(op)


def register_kernels(name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, run, key)  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"stoker::{name}", fake, lib=LIBRARY)


def to_plain(value: Any) -> Any:
    """What a schema can hold: a dtype as its name, and pairs laid end to end."""
    if isinstance(value, torch.dtype):
        return DTYPE_NAMES.get(value, str(value))
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], (list, tuple)):
        return [number for pair in value for number in pair]
    return value


def caller_of(op: Record) -> Callable[..., Any]:
    """`torch.compile` traces what this returns, so it keeps to plain Python."""
    custom_op = getattr(torch.ops.stoker, op.name).default
    variadic, gives_list = op.variadic, op.outputs_vary and not op.updates
    may_be_numbers = tuple(each.name for each in op.parameters if each.is_also_input)

    def function(*inputs: Any, **named: Any) -> Any:
        if variadic and not (inputs and isinstance(inputs[0], (list, tuple))):
            inputs = (list(inputs),)
        keywords = {}
        for name, value in named.items():
            is_number = name in may_be_numbers and not isinstance(value, torch.Tensor)
            keywords[name + AS_NUMBER if is_number else name] = to_plain(value)
        results = custom_op(*inputs, **keywords)
        if not gives_list:
            return results
        return tuple(results) if len(results) > 1 else results[0]

    function.__name__ = function.__qualname__ = op.name
    function.__module__, function.__doc__ = "stoker.torch.ops", op.doc
    return function


def define(op: Record) -> Callable[..., Any]:
    LIBRARY.define(schema_of(op), tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
    if op.updates:
        register_update(op)
    else:
        register_function(op)
    return caller_of(op)
