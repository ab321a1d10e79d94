"""DLPack's Python protocol, from both sides, and the order of CUDA's streams."""

import ctypes

import numpy as np
import pytest
import torch

import stoker
from stoker import ops

X = np.arange(6, dtype=np.float32).reshape(2, 3)
READ_ONLY, IS_COPIED = 1, 2
cuda_only = pytest.mark.parametrize("device", ["cuda"], indirect=True)


class Header(ctypes.Structure):
    """How a DLManagedTensorVersioned begins."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
    )


def header_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(Header), ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")[0]


class Producer:
    """Lends an array through the Python protocol alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("lend", [Producer, OldProducer, memoryview, torch.from_numpy])
def test_each_kind_of_producer_shares_its_memory(lend):
    array = X.copy()
    tensor = stoker.from_dlpack(lend(array.T))
    ops.neg(tensor, out=tensor)
    np.testing.assert_array_equal(array, -X)


def test_a_consumer_without_versions_is_served():
    tensor = stoker.tensor(X)
    assert '"dltensor"' in repr(tensor.__dlpack__())
    torch.from_dlpack(OldProducer(tensor)).zero_()
    assert not tensor.numpy().any()


def test_capsules_say_what_they_hold():
    frozen = stoker.from_dlpack(np.frombuffer(X.tobytes(), dtype=np.float32))
    shared = frozen.__dlpack__(max_version=(1, 0))
    copied = frozen.__dlpack__(max_version=(1, 0), copy=True)
    assert header_of(shared).version[0] == 1
    assert (header_of(shared).flags, header_of(copied).flags) == (READ_ONLY, IS_COPIED)
    assert header_of(shared).data == frozen.numpy().ctypes.data != header_of(copied).data
    nothing = frozen.slice(0, 0, 0).__dlpack__(max_version=(1, 0))
    assert header_of(nothing).data is None
    with pytest.raises(BufferError, match="read-only"):
        frozen.__dlpack__()


def test_another_major_version_is_refused():
    class FromTheFuture(Producer):
        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            header_of(capsule).version[0] = 2
            return capsule

    with pytest.raises(stoker.Error, match="expected a tensor of DLPack 1, got 2"):
        stoker.from_dlpack(FromTheFuture(X))


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(BufferError, match="dl_device"):
        stoker.tensor(X).__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="only a tensor on CUDA takes a stream"):
        stoker.tensor(X).__dlpack__(stream=5)


@pytest.mark.in_software_too
def test_any_tensor_is_copied_to_the_cpu_on_request(device):
    tensor = stoker.tensor(X, device=device)
    assert tensor.__dlpack_device__() == ({"cpu": 1, "cuda": 2, "vulkan": 7}[device], 0)
    np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), X)
    if device != "cpu":
        with pytest.raises(BufferError, match="only a copy"):
            np.from_dlpack(tensor, device="cpu", copy=False)


def fill_late(x, value):
    """Queues a write on the current stream, behind some 50 ms of other work."""
    torch.cuda._sleep(100_000_000)
    x.fill_(value)


@pytest.fixture
def zeros(device):
    """With the kernels loaded, since loading one waits for all streams."""
    x = torch.zeros(1024, device=device)
    fill_late(x, 0)
    ops.neg(x)
    x.clone()
    torch.cuda.synchronize()
    return x


@cuda_only
@pytest.mark.parametrize("lend", [Producer, OldProducer, torch.detach])
def test_we_wait_for_the_producers_stream(zeros, lend):
    with torch.cuda.stream(torch.cuda.Stream()):
        fill_late(zeros, 3)
        negated = ops.neg(lend(zeros))
    assert set(negated.numpy().tolist()) == {-3}


@cuda_only
def test_the_consumers_stream_waits_for_us_and_the_host_does_not(zeros):
    out, side = torch.empty_like(zeros), torch.cuda.Stream()
    fill_late(zeros, 3)
    negated = ops.neg(zeros)
    with torch.cuda.stream(side):
        out.copy_(torch.from_dlpack(negated))
    assert not torch.cuda.default_stream().query()
    side.synchronize()
    assert set(out.tolist()) == {-3}
    with pytest.raises(ValueError, match="stream must be"):
        negated.__dlpack__(stream=0)


@cuda_only
def test_an_output_is_ready_for_its_own_librarys_stream(zeros):
    source = stoker.from_dlpack(zeros)
    out, seen = torch.zeros(2, 1024, device="cuda")
    fill_late(zeros, 3)
    with torch.cuda.stream(torch.cuda.Stream()):
        seen.copy_(ops.neg(source, out=out))
    torch.cuda.synchronize()
    assert set(seen.tolist()) == {-3}
