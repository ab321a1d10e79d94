"""Times attention and its gradients against PyTorch, side by side.

python bench/attention.py --threads 2
python bench/attention.py --device cuda --device vulkan
python bench/attention.py --device cuda --only backward
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import figures
import stoker
from side_by_side import Contender, check, ours, peer, prepare_process, race

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# Twice each side's own bound.
TOLERANCES = {"f32": 4e-5, "f16": 4e-3, "bf16": 2.4e-2}
PAGE_SIZE = 16
# A cache that goes round this much is never found in the processor's own.
ROTATED_BYTES = 400e6


@dataclass(frozen=True)
class Case:
    """Causal attention, with the last query on the last key."""

    dtype: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    depth: int
    paged: bool = False
    backward: bool = False

    def __str__(self) -> str:
        kind = "paged decode" if self.paged else "decode" if self.queries == 1 else "prefill"
        kind = "backward" if self.backward else kind
        heads = f"{self.heads} heads on {self.kv_heads}"
        return f"{kind}, {self.dtype}, {self.batch} x {self.keys} keys, {heads} of {self.depth}"

    @property
    def cache_bytes(self) -> int:
        elements = 2 * self.batch * self.kv_heads * self.keys * self.depth
        return elements * DTYPES[self.dtype].itemsize

    def rate(self, seconds: float) -> str:
        if self.queries == 1:
            return f"{self.cache_bytes / seconds / 1e9:8.1f} GB/s"
        products = 5 if self.backward else 2
        flops = products * self.batch * self.heads * self.queries * self.keys * self.depth
        return f"{flops / seconds / 1e9:8.0f} GFLOP/s"

    def draw(self, device: str) -> list[torch.Tensor]:
        rows = (self.batch, self.heads, self.queries, self.depth)
        cache = (self.batch, self.kv_heads, self.keys, self.depth)
        dtype = DTYPES[self.dtype]
        return [torch.randn(shape, dtype=dtype, device=device) for shape in (rows, cache, cache)]

    def operands(self, heads: list[torch.Tensor], device: str) -> list[stoker.Tensor]:
        """Stoker's own copies. Pages are dealt at random."""
        q, k, v = heads
        if self.paged:
            order = torch.randperm(self.batch * self.keys // PAGE_SIZE, device=q.device)
            page = (-1, PAGE_SIZE, self.kv_heads, self.depth)
            k, v = (cache.transpose(1, 2).reshape(page)[order] for cache in (k, v))
            table = order.argsort().reshape(self.batch, -1)
            heads = [q, k, v, table, torch.full((self.batch,), self.keys)]
        return [stoker.tensor(tensor, device=device) for tensor in heads]

    @property
    def function(self) -> Callable[..., stoker.Tensor]:
        causal = functools.partial(stoker.ops.attention, causal=True)
        return stoker.ops.paged_attention if self.paged else causal


DECODE = [Case("bf16", 1, 32, 8, 1, 32768, 128, paged) for paged in (False, True)]
CPU_CASES = [Case(dtype, 1, 16, 16, 1024, 1024, 64) for dtype in ("f32", "bf16")] + DECODE
GPU_CASES = [Case(dtype, 4, 32, 32, 4096, 4096, 128) for dtype in ("bf16", "f16")] + DECODE
CPU_CASES += [
    Case("f32", 2, 9, 3, 256, 256, 64, backward=True),
    Case("f32", 1, 16, 16, 1024, 1024, 64, backward=True),
]
GPU_CASES += [
    Case("bf16", 16, 9, 3, 1024, 1024, 64),
    Case("f16", 32, 32, 8, 1, 512, 128, paged=True),
    Case("bf16", 4, 32, 32, 4096, 4096, 128, backward=True),
    Case("bf16", 16, 9, 9, 1024, 1024, 64, backward=True),
    Case("bf16", 16, 9, 3, 1024, 1024, 64, backward=True),
]


def sdpa(backend: SDPBackend, fold: bool, *heads: torch.Tensor) -> torch.Tensor:
    """With `fold`, the heads that share a key head become its queries, which suits a decode."""
    q, k, v = heads
    rows = q.reshape(*k.shape[:2], -1, q.shape[3]) if fold else q
    with sdpa_kernel(backend):
        y = F.scaled_dot_product_attention(rows, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)
    return y.reshape(q.shape)


def peers(case: Case, device: str) -> Iterator[tuple[str, Callable[..., torch.Tensor]]]:
    backends = {"PyTorch flash": SDPBackend.FLASH_ATTENTION}
    if device == "cuda":
        backends["PyTorch cuDNN"] = SDPBackend.CUDNN_ATTENTION
    for name, backend in backends.items():
        yield name, functools.partial(sdpa, backend, False)
        if case.queries == 1:
            yield f"{name}, folded", functools.partial(sdpa, backend, True)


def read(_: torch.Tensor, *caches: torch.Tensor) -> None:
    """The ceiling of a decode on the CPU."""
    for cache in caches:
        cache.view(torch.float32).sum()


def contenders_of(case: Case, devices: list[str]) -> dict[str, Contender]:
    """Each has been run once, and Stoker's results checked."""
    torch_device = "cpu" if devices == ["cpu"] else "cuda"
    copies = max(round(ROTATED_BYTES / case.cache_bytes), 1) if case.queries == 1 else 1
    drawn = [case.draw(torch_device) for _ in range(copies)]
    contenders = {}
    for name, function in peers(case, torch_device):
        contenders[name] = peer(function, drawn, torch_device)
        expected = function(*drawn[0])
    if case.queries == 1 and torch_device == "cpu":
        contenders["summing the cache"] = peer(read, drawn, torch_device)
    for device in devices:
        operands = [case.operands(heads, device) for heads in drawn]
        contenders[f"Stoker {device}"] = ours(case.function, operands, device)
        # The first and the last of all the heads.
        actual = case.function(*operands[0]).reshape((-1, case.queries, case.depth))
        for head in (0, actual.shape[0] - 1):
            wanted = expected.reshape(actual.shape)[head : head + 1]
            check(actual.slice(0, head, head + 1), wanted, TOLERANCES[case.dtype])
    return contenders


def backward_contenders(case: Case, devices: list[str]) -> dict[str, Contender]:
    """Each has its own forward's output and log-sum-exp."""
    torch_device = "cpu" if devices == ["cpu"] else "cuda"
    heads = case.draw(torch_device)
    g = torch.randn_like(heads[0])
    leaves = [x.detach().requires_grad_() for x in heads]
    differentiate = functools.partial(torch.autograd.grad, retain_graph=True)
    contenders = {}
    for name, function in peers(case, torch_device):
        with torch.enable_grad():
            output = function(*leaves)
        contenders[name] = peer(differentiate, [(output, leaves, g)], torch_device)
        expected = differentiate(output, leaves, g)
    for device in devices:
        operands = [stoker.tensor(x, device=device) for x in (g, *heads)]
        y, lse = stoker.ops.attention(*operands[1:], causal=True, return_lse=True)
        backward = functools.partial(stoker.ops.attention_backward, causal=True, y=y, lse=lse)
        contenders[f"Stoker {device}"] = ours(backward, [operands], device)
        # The later half of the last head. Early rows are far larger than its RMS, errors and all.
        for actual, wanted in zip(backward(*operands), expected, strict=True):
            rows = actual.reshape((-1, case.depth))
            late = rows.slice(0, rows.shape[0] - case.keys // 2, rows.shape[0])
            check(late, wanted[-1, -1, case.keys // 2 :], TOLERANCES[case.dtype])
    return contenders


def report(case: Case, contenders: dict[str, Contender]) -> None:
    seconds = race(contenders, turns=9, seconds_a_turn=0.01)
    best_peer = min(time for name, time in seconds.items() if name.startswith("PyTorch"))
    print(case)
    for name, time in seconds.items():
        if name.startswith("Stoker"):
            figures.note_seconds(str(case), time, best_peer, "PyTorch")
        print(f"  {name:24}{time * 1e6:10.1f} us {case.rate(time)} {best_peer / time:6.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", action="append", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    arguments = parser.parse_args()
    devices = arguments.device or ["cpu"]
    if "cpu" in devices and len(devices) > 1:
        parser.error("time the CPU on its own")
    prepare_process(arguments.threads)
    for case in CPU_CASES if devices == ["cpu"] else GPU_CASES:
        if arguments.only in str(case):
            report(case, (backward_contenders if case.backward else contenders_of)(case, devices))


if __name__ == "__main__":
    main()
