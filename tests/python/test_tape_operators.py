"""The gradient of every differentiable operator, against PyTorch's autograd in f64."""

import math
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from test_ops_elementwise import PLAIN, inputs_of, peer_of
from test_ops_state_space import recurrence, steps_first
from torch_peer import FLOATS, TOLERANCES, normal, to_torch


@dataclass
class Case:
    """Each input is None, a constant tensor, or a shape or a `Watched` that gets a gradient."""

    op: str
    inputs: tuple
    peer: object
    options: dict = field(default_factory=dict)


@dataclass
class Watched:
    values: torch.Tensor


def case(op, peer, *inputs, **options):
    return Case(op, inputs, peer, options)


def positive(*shape, seed=0):
    return Watched(normal(*shape, seed=seed).abs() + 0.5)


def ids(*values):
    return torch.tensor(values)


X = (3, 5)
# PyTorch has a convention for each of the corners at 0, and for ties.
CORNERS = Watched(torch.tensor([-2, -1, -0.25, 0, 0.25, 1, 3.0]))
TIED = Watched(torch.tensor([[1.0, 3, 3, -1], [-2, -2, 0, 1]]))
MASK = normal(5) > 0
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def named(op, *inputs):
    return case(op, peer_of(op), *inputs)


def plain(op):
    """Positive values are in the domain of each. The second input broadcasts."""
    return named(op, *[positive(*X), positive(3, 1, seed=1)][: len(inputs_of(op))])


ELEMENTWISE = [
    *(plain(op) for op in PLAIN if op not in COMPARISONS),
    *(named(op, CORNERS) for op in ["abs", "relu", "softplus", "silu", "gelu_erf", "gelu_tanh"]),
    named("remainder", X, (5,)),
    *(named(op, CORNERS, Watched(torch.tensor(1.0))) for op in ["maximum", "minimum"]),
    named("pow", Watched(torch.tensor([0.0, 0, 2])), Watched(torch.tensor([0.0, 2, 0]))),
    named("where", MASK, X, (5,)),
    case("affine", lambda x: 3 * x + 1, X, scale=3, shift=1),
    case("clamp", lambda x: x.clamp(-0.5, 2), CORNERS, min=-0.5, max=2),
    *(case("pow_int", lambda x, n=n: x**n, positive(*X), n=n) for n in [0, 3, -2, 9]),
    case("pow_int_backward", lambda g, x: 3 * x**2 * g, X, X, n=3),
    case("masked_fill", lambda x, mask: x.masked_fill(mask, 2), X, MASK, value=2),
    case("fused_expr", lambda a, b, c: F.silu(a) * b, X, (5,), X, expr="mul(silu(x0), x1)"),
    case(
        "fused_expr",
        lambda *x: math.prod(x).sin(),
        *[(4,)] * 8,
        expr=lambda *x: ops.sin(math.prod(x)),
    ),
]


def written(index):
    def peer(dst, src, *_):
        out = dst.clone()
        out[index] = src
        return out

    return peer


def padded(mode):
    peer = lambda x: F.pad(x[None], (2, 1, 1, 0), mode)[0]  # noqa: E731
    return case("pad", peer, X, pads=[(1, 0), (2, 1)], mode=mode)


def strided(shape, strides, offset):
    peer = lambda x: x.as_strided(shape, strides, offset)  # noqa: E731
    return case("contiguous", peer, X, shape=shape, strides=strides, offset=offset)


PICKS = ids([4, 0, 0], [1, 1, 2])
MOVEMENT = [
    case("copy", torch.clone, X),
    case("cast", torch.clone, X, to="f64"),
    case("fill", lambda x: x * 0 + 2, X, value=2),
    case("transpose", torch.t, X, dim0=0, dim1=1),
    case("concat", lambda *x: torch.cat(x, 1), X, (3, 0), (3, 2), dim=1),
    case("flip", lambda x: x.flip(1), X, dims=[1]),
    case("roll", lambda x: x.roll(7, 1), X, shift=7, dim=1),
    case("triu", lambda x: x.triu(1), X, diagonal=1),
    case("tril", torch.tril, X),
    *(padded(mode) for mode in ["constant", "replicate", "reflect", "circular"]),
    strided((2, 3), (1, 5), 2),
    strided((2, 4, 3), (0, 2, 1), 1),
    case("index_select", lambda x, i: x[:, i], X, ids(4, 0, 4), dim=1),
    case("gather", lambda x, i: x.gather(1, i), X, PICKS, dim=1),
    case("index_add", lambda x, i, s: x.index_add(0, i, s), X, ids(2, 2), (2, 5), dim=0),
    case("scatter_add", lambda x, i, s: x.scatter_add(1, i, s), X, PICKS, (2, 3), dim=1),
    case("scatter_add", lambda x, i, s: x.scatter_add(1, i, s[:2, :3]), X, PICKS, X, dim=1),
    case("topk", lambda x: x.topk(2, 0), X, k=2, dim=0),
    case("embedding", lambda table, i: table[i], (5, 3), PICKS),
    case("cache_write", written((slice(1, 3), slice(2, 4))), X, (2, 2), start=(1, 2)),
    case("cache_write_at", written(slice(1, 3)), X, (2, 5), ids(1), dim=0),
    case("cache_write_ring", written(ids(2, 0)), X, (2, 5), ids(2), dim=0, modulus=3),
    case("paged_cache_write", written(([1, 0], [0, 1])), (2, 2, 1, 3), (2, 1, 3), ids(2, 1)),
]


def rms_norm(x, weight=None):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-5)


def layer_norm(x, weight=None, bias=0):
    return F.layer_norm(x, x.shape[-1:], weight) + bias


def loss(op, reduction):
    peer = lambda x, t: F.cross_entropy(x, t, reduction=reduction)  # noqa: E731
    return case(op, peer, X, ids(4, -100, 0), reduction=reduction)


REDUCTIONS = [
    case("sum", lambda x: x.sum((0, 2)), (2, 3, 4), dims=(-1, 0)),
    case("mean", lambda x: x.mean(1, keepdim=True), X, dims=1, keepdim=True),
    case("amax", lambda x: x.amax(1), TIED, dims=1),
    case("amin", lambda x: x.amin(1), TIED, dims=1),
    case("sum_to_shape", lambda x: x.sum_to_size(3, 1), (2, 3, 4), shape=(3, 1)),
    case("amax_to_shape", lambda x: x.amax(0), TIED, shape=(4,)),
    case("cumsum", lambda x: x.cumsum(1), X, dim=1),
    case("softmax", lambda x: x.softmax(0), X, dim=0),
    case("log_softmax", lambda x: x.log_softmax(-1), X),
    case("rms_norm", rms_norm, X),
    case("rms_norm", rms_norm, X, (5,)),
    case("add_rms_norm", lambda x, r, w: (rms_norm(x + r, w), x + r), X, X, (5,)),
    case("layer_norm", layer_norm, X, (5,)),
    case("layer_norm", layer_norm, X, (5,), (5,)),
    case("layer_norm", layer_norm, X, None, (5,)),
    *(loss("cross_entropy", reduction) for reduction in ["mean", "none"]),
    *(loss("cross_entropy_with_grad", reduction) for reduction in ["sum", "none"]),
]

WEIGHT = normal(6, 64)
Q4 = to_torch(ops.quantize(WEIGHT, format="q4_0"))
NF4, ABSMAX = map(to_torch, ops.quantize(WEIGHT, format="nf4", block_size=32))


def linear(weight):
    return lambda x, *_: x @ to_torch(weight).double().T


PRODUCTS = [
    named("matmul", X, (5, 4)),
    named("matmul", (2, 3, 5), (5, 4)),
    named("matmul", X, (2, 5, 4)),
    named("matmul", (2, 1, 3, 5), (3, 5, 4)),
    case("matmul", lambda a, b: a @ b.repeat_interleave(2, 0), (2, 6, 3, 5), (3, 5, 4)),
    case("matmul_bias", lambda a, b, c: a @ b + c, X, (5, 4), (4,)),
    case("matmul_bias", lambda a, b, c: F.silu(a @ b + c), X, (5, 4), (4,), epilogue="silu(x0)"),
    case("matmul_rows", lambda a, b, _: F.pad(a[:2] @ b, (0, 0, 0, 1)), X, (5, 4), ids(2)),
    case("matmul_quant", linear(ops.dequantize(Q4, format="q4_0")), (3, 64), Q4, format="q4_0"),
    case(
        "matmul_nf4",
        linear(ops.dequantize(NF4, ABSMAX, format="nf4", block_size=32)),
        *((3, 64), NF4, ABSMAX),
        block_size=32,
    ),
]


def attend(q, k, v, first_query=0, bias=0):
    """Causal, over [..., H, S, D]."""
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + bias
    later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(first_query + 1)
    return scores.masked_fill(later, -math.inf).softmax(-1) @ v


def token_major(past):
    return lambda *qkv: attend(*(x.transpose(0, 1) for x in qkv), past).transpose(0, 1)


def paged(q, k, v, table, lens):
    def sequence(b):
        cache = (x[table[b] % len(x)].flatten(0, 1).transpose(0, 1) for x in (k, v))
        return attend(q[b], *cache, int(lens[b]) - q.shape[2])

    return torch.stack([sequence(0), sequence(1)])


def rope(x, cos, sin, positions):
    return x * cos[positions] + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin[positions]


QKV = ((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8))
BIAS = normal(5, 7)
PAGES = (3, 4, 2, 8)
ATTENTION = [
    case("rope", rope, (2, 3, 8), (4, 8), (4, 8), ids(3, 0, 3)),
    case("attention", lambda *qkv: attend(*qkv, 2), *QKV, causal=True, return_lse=True),
    case("attention", lambda q, k, v, *_: attend(q, k, v, 7, BIAS), *QKV, None, BIAS),
    case("attention", lambda *qkv: attend(*qkv[:3], 1), *QKV, None, None, ids(6), causal=True),
    case("causal_attention", token_major(0), (5, 4, 8), (5, 2, 8), (5, 2, 8)),
    case("cached_attention", token_major(3), (2, 4, 8), (7, 2, 8), (7, 2, 8), past=3),
    case("paged_attention", paged, (2, 4, 2, 8), PAGES, PAGES, ids([2, 0], [2, 99]), ids(7, 3)),
]


def causal_conv(x, w, bias=None, history=None):
    z = F.pad(x, (2, 0)) if history is None else torch.cat([history, x], 2)
    return F.silu(F.conv1d(z, w[:, None], bias, groups=4))


def selective_scan(x, dt, a, b, c, h0=0):
    x, dt, b, c = steps_first(x[..., None], dt[..., None], b[:, :, None], c[:, :, None])
    return recurrence(x, dt, a, b, c, h0)


def ssd_scan(x, dt, a, b, c, h0):
    x, dt, b, c = steps_first(x[..., None], dt[..., None, None], b[..., None, :], c[..., None, :])
    return recurrence(x, dt, a[:, None, None], b, c, h0)


def decay(*shape):
    return Watched(-positive(*shape).values)


IMAGE = (2, 4, 6, 5)
STEPS = (2, 5, 4)
CONVOLUTIONS = [
    case("conv2d", F.conv2d, IMAGE, (3, 4, 3, 2)),
    case("conv2d", lambda *x: F.conv2d(*x, 2, 1), IMAGE, (3, 4, 3, 3), (3,), stride=2, padding=1),
    case("conv_transpose2d", F.conv_transpose2d, IMAGE, (4, 3, 2, 2), (3,)),
    case("causal_conv1d", causal_conv, (2, 4, 6), (4, 3), (4,), silu=True),
    case("causal_conv1d", causal_conv, (2, 4, 6), (4, 3), None, (2, 4, 2), silu=True),
    case("selective_scan", selective_scan, STEPS, positive(*STEPS), decay(4, 4), STEPS, STEPS),
    case(
        "ssd_scan",
        ssd_scan,
        *((2, 5, 4, 3), positive(*STEPS), decay(4), (2, 5, 1, 6), (2, 5, 1, 6), (2, 4, 3, 6)),
        chunk_size=4,
    ),
]

CASES = ELEMENTWISE + MOVEMENT + REDUCTIONS + PRODUCTS + ATTENTION + CONVOLUTIONS
QUANTISED = ("matmul_quant", "matmul_nf4")
UPDATING = ("fill", "cache_write", "paged_cache_write")
NO_GRADIENT = "argmax argmin nonzero sample quantize dequantize adamw_update pack"


def test_every_differentiable_operator_has_a_case():
    left = set(ops.__all__) - {each.op for each in CASES} - {*COMPARISONS, *NO_GRADIENT.split()}
    assert {op for op in left if not op.endswith("_backward")} == set()


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def draw(spec, number, dtype):
    """An input for PyTorch: if it is watched, in f64 but with values that `dtype` holds."""
    if isinstance(spec, tuple):
        spec = Watched(normal(*spec, seed=number))
    if isinstance(spec, Watched):
        return spec.values.to(FLOATS[dtype]).double().requires_grad_()
    return spec


def check(each, device, dtype, chosen):
    theirs = [draw(spec, number, dtype) for number, spec in enumerate(each.inputs)]
    floats = [i for i, x in enumerate(theirs) if x is not None and x.requires_grad]
    watched = [i for i in floats if i in chosen and theirs[i].numel() > 0]
    if not watched:
        return
    exact = [y for y in as_tuple(each.peer(*theirs)) if y.is_floating_point()]
    weights = [normal(*y.shape, dtype=dtype, seed=9 + i).double() for i, y in enumerate(exact)]
    if exact[0].requires_grad:
        torch.autograd.backward(exact, weights)

    ours = [
        x if x is None else stoker.tensor(x.detach(), dtype if i in floats else None, device)
        for i, x in enumerate(theirs)
    ]
    with stoker.Tape() as tape:
        for i in watched:
            tape.watch(ours[i])
        first = ops.copy(ours[0]) if each.op.startswith(UPDATING) else ours[0]
        results = as_tuple(getattr(ops, each.op)(first, *ours[1:], **each.options))
        terms = [
            ops.mul(y, stoker.tensor(w, y.dtype, device)).reshape([-1])
            for y, w in zip(results, weights, strict=False)
        ]
        tape.backward(ops.sum(ops.concat(terms, dim=0), dims=0))

    # A gradient may take several kernels, each with its error.
    tolerance = 3 * TOLERANCES[dtype]
    for i in watched:
        expected = torch.zeros_like(theirs[i]) if theirs[i].grad is None else theirs[i].grad
        actual = tape.gradient(ours[i])
        assert actual.dtype == dtype
        spread = 2 * expected.square().mean().sqrt().item()
        torch.testing.assert_close(
            to_torch(actual).double(), expected, rtol=tolerance, atol=tolerance * spread
        )


@pytest.mark.parametrize("op", sorted({each.op for each in CASES}))
def test_gradients_match_autograd(device, op):
    dtypes = [dtype for dtype in FLOATS if dtype != "f64" or op not in QUANTISED]
    for each in (each for each in CASES if each.op == op):
        for dtype in dtypes:
            check(each, device, dtype, range(len(each.inputs)))
        # A rule saves and computes only what the watched inputs need.
        for alone in range(len(each.inputs)):
            check(each, device, "f32", [alone])
