"""How arguments reach an operator, how bad ones are refused, and capture."""

import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import stoker
from stoker import ops
from torch_peer import assert_equal, normal, on

X = np.arange(12, dtype=np.float32).reshape(3, 4)
ROW = np.array([1, 2, 3, 4], dtype=np.float32)


def test_every_record_is_a_documented_function(command):
    assert set(ops.__all__) == {row["op"] for row in command.json("ops")} | {"pack"}
    assert str(inspect.signature(ops.softmax)) == "(x, *, dim=-1, out=None, contract=None)"
    for name in set(ops.__all__) - {"pack"}:
        assert getattr(ops, name).__doc__
        assert "contract" in inspect.signature(getattr(ops, name)).parameters


def test_inputs_go_by_position_or_by_keyword():
    expected = ops.layer_norm(X, None, ROW).numpy()
    np.testing.assert_array_equal(ops.layer_norm(X, bias=ROW).numpy(), expected)
    np.testing.assert_array_equal(ops.layer_norm(bias=ROW, weight=None, x=X).numpy(), expected)
    np.testing.assert_allclose(ops.layer_norm(X).numpy() + ROW, expected, atol=1e-6)


def test_numpy_scalars_are_numbers():
    actual = ops.argmax(X, dim=np.int64(0), keepdim=np.True_)
    np.testing.assert_array_equal(actual.numpy(), [[2, 2, 2, 2]])


@pytest.mark.parametrize(
    "view",
    [X.T, X[::-1, ::-2], X[1:, 1:3], np.broadcast_to(ROW, (2, 4)), X[:0], X[1, 2, ...]],
    ids=["transposed", "reversed", "sliced", "broadcast", "empty", "scalar"],
)
def test_numpy_views_are_read_where_they_lie(view):
    np.testing.assert_array_equal(ops.add(view, view).numpy(), view + view, strict=True)


def test_torch_and_numpy_inputs_mix():
    weight = torch.nn.Parameter(normal(4, 3)).T
    assert_equal(ops.mul(weight, X), weight.detach() * torch.from_numpy(X))


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, stoker.from_dlpack])
def test_out_is_written_and_returned(wrap):
    memory = np.zeros((3, 8), dtype=np.float32)
    out = wrap(memory[:, ::2])
    assert ops.add(X, ROW, out=out) is out
    np.testing.assert_array_equal(memory[:, ::2], X + ROW)
    assert not memory[:, 1::2].any()


def test_several_outputs_are_a_tuple():
    indices = np.empty((3, 2), dtype=np.int64)
    values, given = ops.topk(X, k=2, out=(None, indices))
    assert given is indices
    np.testing.assert_array_equal(values.numpy(), X[:, :1:-1])
    np.testing.assert_array_equal(indices, [[3, 2]] * 3)


def test_contracts_are_values():
    contract = stoker.Contract(precision="strict", batch_invariant=True)
    assert (contract.precision, contract.repeatable) == ("strict", True)
    assert {contract} == {stoker.Contract(precision="strict", batch_invariant=True)}
    assert contract != stoker.Contract()
    with pytest.raises(stoker.Error, match="sloppy"):
        stoker.Contract(precision="sloppy")


def test_a_batch_invariant_row_has_the_same_bits_alone(device):
    a, b = on(device, normal(65, 1024), normal(1024, 48, seed=1))
    contract = stoker.Contract(batch_invariant=True)
    among_others = ops.matmul(a, b, contract=contract).slice(0, 40, 41)
    alone = ops.matmul(a.slice(0, 40, 41), b, contract=contract)
    np.testing.assert_array_equal(alone.numpy(), among_others.numpy())


READ_ONLY = np.frombuffer(bytes(48), dtype=np.float32).reshape(3, 4)
POSITION = np.zeros(1, dtype=np.int64)
REFUSALS = {
    "softmax: axis: unknown keyword.* dim": lambda: ops.softmax(X, axis=0),
    "softmax: expected at most 1 inputs, got 2": lambda: ops.softmax(X, -1),
    "softmax: x: given twice": lambda: ops.softmax(X, x=X),
    "softmax: dim: .*integer": lambda: ops.softmax(X, dim=0.5),
    "softmax: dim: .*64-bit": lambda: ops.softmax(X, dim=2**70),
    "softmax: dim: .*got dict": lambda: ops.softmax(X, dim={}),
    "softmax: dim: .*longdouble": lambda: ops.softmax(X, dim=np.longdouble(1)),
    "softmax: .*dim": lambda: ops.softmax(X, dim=2),
    "softmax: contract: .*got str": lambda: ops.softmax(X, contract="strict"),
    "add: b: expected a tensor, got float": lambda: ops.add(X, 1.0),
    "add: b: .*PackedWeight": lambda: ops.add(X, ops.pack(X)),
    r"add: .*\bb\b": lambda: ops.add(X),
    r"add: .*\[3, 4\].*\[4, 3\]": lambda: ops.add(X, X.T),
    "add: .*f32.*f64": lambda: ops.add(X, X.astype(np.float64)),
    "add: a: .*complex64": lambda: ops.add(X.astype(np.complex64), X),
    r"neg: .*\[4\]": lambda: ops.neg(X, out=ROW),
    "neg: out: .*read-only": lambda: ops.neg(X, out=READ_ONLY),
    "neg: out: its memory": lambda: ops.neg(X, out=stoker.from_dlpack(READ_ONLY).reshape([3, 4])),
    "cache_write_at: dst: .*read-only": lambda: ops.cache_write_at(READ_ONLY, X, POSITION),
    "topk: out: expected a tuple of 2": lambda: ops.topk(X, out=X),
    "cast: to: .*float32": lambda: ops.cast(X, to="float32"),
    "cannot be part of a capture": lambda: stoker.capture("cpu", lambda: ops.neg(X).numpy()),
    "quantize: .*32": lambda: ops.quantize(X, format="q4_0"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_call_names_its_cause(message):
    with pytest.raises(stoker.Error, match=message) as raised:
        REFUSALS[message]()
    assert raised.value.code == "invalid_argument"


def test_calls_from_many_threads():
    def double(fill):
        x = np.full(100_000, fill, dtype=np.int32)
        return set(ops.add(x, x).numpy().tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(double, range(16))) == [{2 * fill} for fill in range(16)]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.exp(x.broadcast_to([1024, 1024])),
        lambda x: ops.add(x, x.transpose(0, 1)),
        lambda x: ops.pad(x, pads=[(0, 1024), (0, 0)], mode="constant"),
    ],
    ids=["large input", "broadcast", "large by an option"],
)
def test_other_threads_run_during_a_long_call(call):
    """With no switches by the clock, another thread can run only if the call lets go of the GIL."""
    x, go, ran = stoker.tensor(np.ones((1, 1024))), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(call(x) and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(usual)
        other.join()


def test_a_plan_follows_its_tensors(device):
    x, row = on(device, X, ROW)
    plan = stoker.capture(device, lambda: ops.mul(ops.add(x, row), row))
    np.testing.assert_array_equal(plan.run().numpy(), (X + ROW) * ROW)
    ops.neg(x, out=x)
    np.testing.assert_array_equal(plan.run().numpy(), (ROW - X) * ROW)


def test_capture_runs_nothing_and_keeps_arrays_alive():
    total = np.zeros(4, dtype=np.float32)
    plan = stoker.capture("cpu", lambda: ops.add(total, ROW * 2, out=total))
    assert not total.any()
    plan.run()
    plan.run()
    np.testing.assert_array_equal(total, ROW * 4)


def test_an_exception_ends_a_capture():
    results = []
    with pytest.raises(ZeroDivisionError):
        stoker.capture("cpu", lambda: (results.append(ops.neg(X)), 1 / 0))
    with pytest.raises(stoker.Error, match="capture that failed"):
        results[0].numpy()
    np.testing.assert_array_equal(ops.neg(X).numpy(), -X)


@pytest.mark.in_software_too
def test_a_program_may_end_while_its_device_is_at_work(device):
    program = f"""
import random, stoker
x = stoker.tensor([[1.0] * 512] * 512, device="{device}")
for _ in range(4):
    stoker.ops.fused_expr(stoker.ops.matmul(x, x), expr=f"tanh(add(x0, {{random.random()}}))")
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120, check=False).returncode == 0
