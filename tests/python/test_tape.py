"""The tape from Python: views, outputs that the caller gives, and a whole training step."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import stoker
from stoker import ops
from torch_peer import assert_equal, assert_near, normal, on, to_torch


def test_arrays_are_watched_where_they_lie():
    x, total = np.float32([1, 2, 3]), np.ones(3)
    told = []
    with stoker.Tape() as tape:
        tape.watch(x, gradient=total, accumulate=True, on_complete=told.append)
        y = np.empty(2, np.float32)
        ops.mul(x[1:], x[:-1], out=y)
        with tape.paused():
            constant = ops.copy(y)
        tape.backward(ops.sum(ops.mul(y, constant), dims=0))
    assert total.tolist() == [5, 21, 13]
    assert [each.numpy().tolist() for each in [*told, tape.gradient(x)]] == [[5, 21, 13]] * 2


def test_a_block_without_a_backward_pass_leaves_no_tape_behind():
    x = stoker.tensor([1.0])
    with stoker.Tape() as tape:
        tape.watch(x)
        with pytest.raises(stoker.Error, match="overwrite a tensor that the tape watches"):
            ops.neg(x, out=x)
    with pytest.raises(stoker.Error, match="within the tape's `with` block"):
        tape.backward(x)
    with stoker.Tape():
        assert ops.neg(x, out=x).numpy().tolist() == [-1]


def test_an_error_in_a_callback_reaches_the_caller():
    x = stoker.tensor([1.0])
    with stoker.Tape() as tape:
        tape.watch(x, on_complete=lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tape.backward(ops.neg(x))


def test_a_packed_weight_passes_gradients_to_its_input(device):
    a, w, g = normal(3, 64), normal(64, 32, seed=1), normal(3, 32, seed=2)
    x, weight, seed = on(device, a, w, g)
    codes = ops.quantize(weight.transpose(0, 1), format="q8_0")
    decoded = to_torch(ops.dequantize(codes, format="q8_0"))
    for op, packed, turned in [
        (ops.matmul, ops.pack(weight), w.T),
        (ops.matmul_quant, ops.pack(codes, "q8_0"), decoded),
    ]:
        with stoker.Tape() as tape:
            tape.watch(x)
            tape.backward(op(x, packed), seed)
        assert_near(tape.gradient(x), g.double() @ turned.double(), "f32")


SIDE = 4


def random_view(choose, distinct):
    """A shape, strides and offset within SIDE x SIDE elements."""
    if not distinct and choose.random() < 0.2:
        return (2, SIDE), (choose.randrange(SIDE), choose.randrange(3)), choose.randrange(3)
    rows, columns = choose.choice([(2, SIDE), (2, SIDE), (SIDE, SIDE), (2, 2)])
    down, across = choose.choice([(SIDE, 1), (1, SIDE)])
    row, column = choose.randint(0, SIDE - rows), choose.randint(0, SIDE - columns)
    return (rows, columns), (down, across), row * down + column * across


def random_program(seed):
    """Calls, each an operator, the buffer and view that it writes, and those that it reads."""
    choose = random.Random(seed)
    for _ in range(choose.randint(1, 8)):
        out = choose.randrange(3), random_view(choose, True)
        op = choose.choice(["add", "sub", "neg", "copy", "triu", "fill"])
        inputs = []
        while len(inputs) < {"add": 2, "sub": 2, "fill": 0}.get(op, 1):
            view = random_view(choose, False)
            if view[0] == out[1][0]:
                inputs.append(out if choose.random() < 0.25 else (choose.randrange(4), view))
        yield op, out, inputs


def test_gradients_follow_any_reads_and_writes_of_views():
    peers = {"copy": torch.clone, "fill": lambda: torch.tensor(0.0)}
    cells = torch.arange(SIDE * SIDE)
    for seed in range(400):
        start, weights = ((normal(n, SIDE * SIDE, seed=seed + n) * 4).round() for n in (1, 3))
        leaf = start[0].clone().requires_grad_()
        theirs = [leaf, -leaf, torch.zeros_like(leaf), leaf]
        x = stoker.tensor(start[0])
        with stoker.Tape() as tape:
            tape.watch(x)
            ours = [ops.copy(x), ops.neg(x), stoker.tensor(theirs[2]), x]
            for op, (target, view), inputs in random_program(seed):
                read = [theirs[i][cells.as_strided(*each)] for i, each in inputs]
                value = (peers.get(op) or getattr(torch, op))(*read)
                theirs[target] = theirs[target].index_put((cells.as_strided(*view),), value)
                out = ours[target].as_strided(*view)
                if op == "fill":
                    ops.fill(out, value=0)
                else:
                    getattr(ops, op)(*(ours[i].as_strided(*each) for i, each in inputs), out=out)
            used = 1 + seed % 3
            tape.backward(ops.concat(ours[:used], dim=0), stoker.tensor(weights[:used].flatten()))
        torch.cat(theirs[:used]).backward(weights[:used].flatten())
        assert tape.gradient(x).numpy().tolist() == leaf.grad.tolist(), seed


BATCH, TOKENS, HEADS, KV_HEADS, HEAD, HIDDEN, VOCABULARY = 2, 6, 4, 2, 8, 24, 19
WIDTH = HEADS * HEAD
SHAPES = {
    "table": (VOCABULARY, WIDTH),
    "norm": (WIDTH,),
    "qkv": ((HEADS + 2 * KV_HEADS) * HEAD, WIDTH),
    "output": (WIDTH, WIDTH),
    "gate_up": (2 * HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}


def by_head(x):
    return x.reshape([BATCH, TOKENS, -1, HEAD]).transpose(1, 2)


def llama_loss(tape, w, tokens, targets, cos, sin):
    def project(x, name):
        return ops.matmul(x, w[name].transpose(0, 1))

    stream = ops.embedding(w["table"], tokens)
    qkv = by_head(project(ops.rms_norm(stream, w["norm"]), "qkv"))
    turned = qkv.slice(1, 0, HEADS + KV_HEADS)
    ops.rope(turned, cos, sin, out=turned)
    cuts = [0, HEADS, HEADS + KV_HEADS, HEADS + 2 * KV_HEADS]
    attended = ops.fill(ops.copy(stream), value=0)
    parts = (qkv.slice(1, *cuts[i : i + 2]) for i in range(3))
    ops.attention(*parts, causal=True, out=by_head(attended))
    x, stream = ops.add_rms_norm(project(attended, "output"), stream, w["norm"])
    both = project(x, "gate_up")
    gate, up = both.slice(1, 0, HIDDEN), both.slice(1, HIDDEN, 2 * HIDDEN)
    x = ops.swiglu(gate, up)
    tape.recompute(x, lambda out: ops.swiglu(gate, up, out=out))
    x, _ = ops.add_rms_norm(project(x, "down"), stream, w["norm"])
    logits = project(x, "table")
    return ops.cross_entropy_with_grad(logits, targets, out=(None, logits))[0]


def peer_loss(w, tokens, targets, cos, sin):
    def norm(x):
        return F.rms_norm(x, [WIDTH], w["norm"], 1e-5)

    def turn(x):
        return x * cos + torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin

    stream = w["table"][tokens]
    q, k, v = by_head(F.linear(norm(stream), w["qkv"])).split([HEADS, KV_HEADS, KV_HEADS], 1)
    attended = F.scaled_dot_product_attention(turn(q), turn(k), v, is_causal=True, enable_gqa=True)
    stream = stream + F.linear(attended.transpose(1, 2).reshape(-1, WIDTH), w["output"])
    gate, up = F.linear(norm(stream), w["gate_up"]).chunk(2, 1)
    stream = stream + F.linear(F.silu(gate) * up, w["down"])
    return F.cross_entropy(F.linear(norm(stream), w["table"]), targets)


@pytest.mark.in_software_too
def test_a_captured_training_step_follows_an_eager_one_and_pytorch(device):
    initial = {name: normal(*shape, seed=len(name)) / 4 for name, shape in SHAPES.items()}
    text = torch.arange(BATCH * TOKENS + 1) ** 2 % VOCABULARY
    angles = normal(TOKENS, HEAD)
    data = text[:-1], text[1:], angles.cos(), angles.sin()
    constants = on(device, *data)

    def trainer():
        w = dict(zip(initial, on(device, *initial.values()), strict=True))
        moments = {name: on(device, *torch.zeros(2, *shape)) for name, shape in SHAPES.items()}
        count = stoker.tensor([0], device=device)

        def step():
            with stoker.Tape() as tape:
                for weight in w.values():
                    tape.watch(weight)
                loss = llama_loss(tape, w, *constants)
                tape.backward(loss)
            ops.affine(count, shift=1, out=count)
            for name, weight in w.items():
                ops.adamw_update(weight, tape.gradient(weight), *moments[name], lr=0.01, step=count)
            return loss

        return step

    eager, plan = trainer(), stoker.capture(device, trainer())
    theirs = {name: weight.double().requires_grad_() for name, weight in initial.items()}
    optimiser = torch.optim.AdamW(theirs.values(), lr=0.01)
    for _ in range(4):
        exact = peer_loss(theirs, *data)
        optimiser.zero_grad()
        exact.backward()
        optimiser.step()
        loss = eager()
        assert_near(loss, exact.detach(), "f32")
        assert_equal(plan.run(), to_torch(loss))
