"""The operators as PyTorch's custom ops: values, autograd, compilation and streams."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import stoker
import stoker.torch
from stoker.torch import ops
from test_tape_operators import CASES, QUANTISED, UPDATING, as_tuple, draw
from torch_peer import COMPILER, IS_FULL, TOLERANCES, normal

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)

# Those of the tape, but for the ones that work in place or take a Python function.
FUNCTIONAL = [
    each
    for each in CASES
    if not each.op.startswith(UPDATING) and not callable(each.options.get("expr"))
]


def assert_near(actual, exact, tolerance=3 * TOLERANCES["f32"]):
    exact = exact.detach().cpu().double()
    spread = 2 * exact[exact.isfinite()].square().mean().sqrt().nan_to_num().item()
    torch.testing.assert_close(
        actual.detach().cpu().double(), exact, rtol=tolerance, atol=tolerance * spread
    )


def operands_of(each, device):
    """Theirs in f64, and ours."""
    theirs = [draw(spec, number, "f32") for number, spec in enumerate(each.inputs)]
    ours = [
        x.detach().to(device, torch.float32).requires_grad_()
        if x is not None and x.requires_grad
        else x
        if x is None
        else x.to(device)
        for x in theirs
    ]
    return theirs, ours


def test_every_operator_is_a_custom_op(device):
    assert {*ops.__all__, "pack"} == set(stoker.ops.__all__)
    assert ops.softmax.__doc__ == stoker.ops.softmax.__doc__
    y = torch.ops.stoker.softmax(torch.zeros(2, 4, device=device), dim=0)
    assert (y.device.type, y[0].tolist()) == (device, [0.5] * 4)


def test_values_and_gradients_match_pytorch(device, subtests):
    for each in FUNCTIONAL:
        with subtests.test(each.op):
            theirs, ours = operands_of(each, device)
            options = each.options | ({"precision": "strict"} if each.op in QUANTISED else {})
            pairs = zip(
                as_tuple(getattr(ops, each.op)(*ours, **options)),
                as_tuple(each.peer(*theirs)),
                strict=False,
            )
            for number, (y, exact) in enumerate(list(pairs)):
                assert_near(y, exact)
                if exact.requires_grad:
                    g = normal(*y.shape, seed=9 + number)
                    exact.backward(g.double(), retain_graph=True)
                    y.backward(g.to(y), retain_graph=True)
            for x, peer in zip(ours, theirs, strict=True):
                if x is not None and peer.grad is not None:
                    assert_near(x.grad, peer.grad)


def test_each_call_and_its_gradient_trace_with_symbolic_shapes(device, subtests):
    def function(each, *inputs):
        y = as_tuple(getattr(ops, each.op)(*inputs, **each.options))[0]
        watched = [x for x in inputs if x is not None and x.requires_grad]
        return y, torch.ones(y.shape), torch.autograd.grad(y.sum(), watched)

    for each in FUNCTIONAL if IS_FULL else FUNCTIONAL[::12]:
        with subtests.test(each.op):
            _, inputs = operands_of(each, device)
            traced = make_fx(partial(function, each), tracing_mode="symbolic")(*inputs)
            with torch.no_grad():
                replayed = traced(*inputs)
            torch.testing.assert_close(replayed, function(each, *inputs), equal_nan=True)


def test_inputs_that_share_memory_get_their_own_gradients(device):
    def function(library, x):
        y, total = library.add_rms_norm(x, x)
        return library.mul(x, x.detach()) + library.mul(x[:1].expand(3, 4), x) + y * total

    class Peer:
        mul = torch.mul
        add_rms_norm = staticmethod(lambda a, b: (F.rms_norm(a + b, [4], eps=1e-5), a + b))

    x = normal(3, 4).to(device).requires_grad_()
    gradients = [torch.autograd.grad(function(each, x).sum(), x)[0] for each in (ops, Peer)]
    assert_near(*gradients)


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("add_rms_norm", [(3, 8), (3, 8), (8,)], {"eps": 1e-6}),
        ("attention", [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], {"return_lse": True}),
    ],
)
def test_pytorchs_own_checks_of_a_custom_op(device, op, shapes, options):
    inputs = [normal(*shape).to(device).requires_grad_() for shape in shapes]
    torch.library.opcheck(getattr(torch.ops.stoker, op).default, inputs, options)


def test_symbolic_shapes_hold_at_other_sizes(device):
    """One graph serves every batch and length. A stride of 2 has no whole slope, and recompiles."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(COMPILER)(graph, inputs)

    def affine(x, w):
        y = ops.concat(
            ops.matmul(x, w), ops.pad(x, pads=[(0, 0), (1, 2), (0, 0)], mode="constant"), dim=1
        )
        return y, torch.ones(y.shape), ops.sum(ops.add(x, x.flip(0)), dims=2)

    def strided(x, w):
        y = ops.conv2d(x[:, None], w[None, None, :2, :2], stride=2)
        return y, torch.ones(y.shape)

    for function, count in [(affine, 1), (strided, 2)]:
        graphs.clear()
        compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
        for batch, length in [(2, 6), (3, 9)]:
            inputs = normal(batch, length, 8).to(device), normal(8, 8).to(device)
            torch.testing.assert_close(compiled(*inputs), function(*inputs))
        assert len(graphs) == count


def test_an_update_in_place_survives_compilation(device):
    def function(cache, row, position):
        ops.cache_write_at(cache, ops.neg(row), position, dim=0)
        return cache.sum(1)

    cache, row = torch.zeros(3, 2, device=device), torch.ones(1, 2, device=device)
    compiled = torch.compile(function, backend=COMPILER, fullgraph=True)
    assert compiled(cache, row, torch.tensor([1], device=device)).tolist() == [0, -2, 0]
    assert cache[1].tolist() == [-1, -1]


def test_arguments_are_those_of_the_native_operators(device):
    x = normal(1, 1, 4, 8).to(device)
    assert ops.cast(x, to=torch.bfloat16).dtype == ops.cast(x, to="bf16").dtype == torch.bfloat16
    by_number = ops.attention(x, x, x, kv_len=2)
    assert by_number.equal(ops.attention(x, x, x, kv_len=torch.tensor([2], device=device)))
    assert_near(by_number, F.scaled_dot_product_attention(x, x[:, :, :2], x[:, :, :2]))


def test_mistakes_name_their_cause(device):
    x = normal(2, 3).to(device).requires_grad_()
    for operand in (x, x.to("meta")):
        with pytest.raises(stoker.Error, match=r"matmul: expected .* got \[2, 3\] and \[2, 3\]"):
            ops.matmul(operand, operand)
    with pytest.raises(RuntimeError, match=r"fill works in place, and so needs torch\.no_grad"):
        ops.fill(x, value=0)
    with pytest.raises(RuntimeError, match="only first derivatives"):
        torch.autograd.grad(ops.exp(x).sum(), x, create_graph=True)

    square = (x * x).sum()
    with torch.no_grad():
        ops.fill(x, value=0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.backward()

    def look_up_too_far():
        ops.embedding(x, torch.tensor([2], device=device))
        stoker.torch.synchronize(device)

    with pytest.raises(stoker.Error) as raised:
        look_up_too_far()
    assert raised.value.code == "out_of_range"
