"""Autograd for the custom ops.

One more custom op, `pullback`, repeats any call on a tape, so the records' own rules give all
gradients. The two that would be dear to repeat, products and attention, have formulas here.
"""

import json
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace as Record
from typing import Any

import torch

import stoker
from stoker.torch._host import FRAMEWORK, LIBRARY, to_keywords

Tensors = Sequence[torch.Tensor | None]
Keywords = dict[str, Any]

WITHOUT_GRADIENT = ("lse", "dlogits")
_ops = torch.ops.stoker


def apart(inputs: Tensors, wanted: Sequence[bool]) -> list[torch.Tensor | None]:
    """A tape follows memory, so an input that it watches must share its own with no other."""
    storages = [x is not None and x.untyped_storage().data_ptr() for x in inputs]
    uses = Counter(storages)
    return [
        x.clone(memory_format=torch.contiguous_format)
        if x is not None and wants and (uses[storage] > 1 or not x.is_contiguous())
        else x
        for x, wants, storage in zip(inputs, wanted, storages, strict=True)
    ]


def empty_gradients(
    op: str, inputs: Tensors, wanted: Sequence[bool], grads: Tensors, named: str
) -> list[torch.Tensor]:
    pairs = zip(inputs, wanted, strict=True)
    return [x.new_empty(x.shape) for x, wants in pairs if wants and x is not None]


def pullback(
    op: str, inputs: Tensors, wanted: Sequence[bool], grads: Tensors, named: str
) -> list[torch.Tensor]:
    results = empty_gradients(op, inputs, wanted, grads, named)
    views = [None if x is None else FRAMEWORK.borrow(x) for x in apart(inputs, wanted)]
    watched = [view for view, wants in zip(views, wanted, strict=True) if wants]
    keywords = to_keywords(json.loads(named))
    seeds = [(index, g) for index, g in enumerate(grads) if g is not None]
    for turn, (index, g) in enumerate(seeds):
        with stoker.Tape() as tape:
            for view, result in zip(watched, results, strict=True):
                tape.watch(view, gradient=FRAMEWORK.borrow(result), accumulate=turn > 0)
            outputs = getattr(stoker.ops, op)(*views, **keywords)
            y = outputs[index] if isinstance(outputs, tuple) else outputs
            tape.backward(y, FRAMEWORK.borrow(g))
    return results


LIBRARY.define(  # type: ignore[no-untyped-call]
    "pullback(str op, Tensor?[] inputs, bool[] wanted, Tensor?[] grads, str named) -> Tensor[]"
)
for key in ("CPU", "CUDA"):
    LIBRARY.impl("pullback", pullback, key)  # type: ignore[no-untyped-call]
torch.library.register_fake("stoker::pullback", empty_gradients, lib=LIBRARY)


def by_tape(
    op: str, inputs: Tensors, wanted: Sequence[bool], grads: Tensors, named: Keywords
) -> Tensors:
    results = iter(_ops.pullback(op, list(inputs), wanted, list(grads), json.dumps(named)))
    return [next(results) if wants else None for wants in wanted]


def of_product(
    a: torch.Tensor, b: torch.Tensor, wanted: Sequence[bool], g: torch.Tensor, named: Keywords
) -> Tensors:
    """Of a @ b + bias, where b is one matrix."""
    contract = {field: named[field] for field in ("precision", "repeatable")}
    g_rows, a_rows = g.flatten(0, -2), a.flatten(0, -2)
    da = db = dbias = None
    if wanted[0]:
        da = _ops.matmul(g, b.t(), **contract)
    if wanted[1] and b.stride(0) == 1:  # As a weight's transpose; its gradient lies alike.
        db = _ops.matmul(g_rows.t(), a_rows, **contract).t()
    elif wanted[1]:
        db = _ops.matmul(a_rows.t(), g_rows, **contract)
    if any(wanted[2:]):
        dbias = _ops.sum(g_rows, dims=[0], **contract)
    return da, db, dbias


def of_attention(inputs: Tensors, outputs: Tensors, g: torch.Tensor, named: Keywords) -> Tensors:
    keywords = {name: value for name, value in named.items() if name != "return_lse"}
    keywords["batch_invariant"] = False
    return [*_ops.attention_backward(g, *inputs, *outputs, **keywords), None, None, None]


def gradients_of(
    op: str, inputs: Any, outputs: Tensors, wanted: Sequence[bool], grads: Any, named: Keywords
) -> Tensors:
    if op == "attention" and not any(wanted[3:]):
        return of_attention(inputs, outputs, grads[0], named)
    if op in ("matmul", "matmul_bias") and named["epilogue"] is None:
        a, b = inputs[:2]
        if b.dim() == 2 and a.dtype == b.dtype == grads[0].dtype:
            return of_product(a, b, wanted, grads[0], named)
    return by_tape(op, inputs, wanted, grads, named)


def register_gradient(op: Record) -> None:
    def setup_context(ctx: Any, inputs: Any, keyword_only_inputs: Keywords, output: Any) -> None:
        tensors = inputs[0] if op.variadic else inputs
        outputs = [output] if isinstance(output, torch.Tensor) else output
        named = zip(op.outputs, outputs, strict=False)
        ctx.mark_non_differentiable(*(y for name, y in named if name in WITHOUT_GRADIENT))
        ctx.set_materialize_grads(False)
        # With both of its outputs, attention's gradient spares a pass over the keys.
        kept = outputs if op.name == "attention" and len(outputs) == 2 else ()
        ctx.save_for_backward(*tensors, *kept)
        ctx.input_count, ctx.named = len(tensors), keyword_only_inputs

    def backward(ctx: Any, *given: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(f"{op.name}: Stoker takes only first derivatives")
        grads = given[0] if op.outputs_vary else given
        saved = ctx.saved_tensors
        inputs, outputs = saved[: ctx.input_count], saved[ctx.input_count :]
        # The dispatcher drops trailing inputs that were left out.
        asked = ctx.needs_input_grad[0] if op.variadic else ctx.needs_input_grad
        wanted = [*asked, *[False] * (len(inputs) - len(asked))]
        results: Tensors = [None] * len(asked)
        if any(g is not None for g in grads):
            results = gradients_of(op.name, inputs, outputs, wanted, grads, ctx.named)[: len(asked)]
        return (list(results),) if op.variadic else tuple(results)

    torch.library.register_autograd(
        f"stoker::{op.name}", backward, setup_context=setup_context, lib=LIBRARY
    )
