"""The custom ops on PyTorch's streams, and in its CUDA graphs."""

import pytest
import torch

from stoker.torch import ops
from test_dlpack import cuda_only, fill_late


@cuda_only
def test_calls_run_on_the_current_stream(device):
    x = torch.zeros(1024, device=device)
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (2, 3):  # The first turn loads the kernels, which waits.
            fill_late(x, value)
            negated = ops.neg(x)
            is_idle = torch.cuda.current_stream().query()
            assert set(negated.tolist()) == {-value}
    assert not is_idle


@cuda_only
def test_a_cuda_graph_replays_calls_and_keeps_their_workspaces(device):
    x, index = torch.ones(64, 4096, device=device), torch.zeros(64, dtype=torch.long, device=device)

    def function():
        return ops.sum(ops.index_add(x, index, x, dim=0), dims=(0, 1))

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        total = function()
    for value in (2, 3):
        x.fill_(value)
        graph.replay()
        assert total.item() == 2 * value * x.numel()

    unused = torch.cuda.Stream(priority=-1)
    refusal = pytest.raises(RuntimeError, match="before a CUDA graph is captured")
    with refusal, torch.cuda.graph(torch.cuda.CUDAGraph(), stream=unused):
        ops.neg(x + 1)
