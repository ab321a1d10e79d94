import gc
import weakref

import numpy as np
import pytest
import torch

import stoker
from torch_peer import DTYPES, assert_equal, to_torch

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_crosses_to_torch_and_back(device, dtype):
    values = torch.tensor([[0, 1, 2], [3, 40, 96]]).to(DTYPES[dtype])
    tensor = stoker.tensor(values, device=device)
    assert (tensor.dtype, tensor.shape, tensor.strides) == (dtype, (2, 3), (3, 1))
    assert tensor.device in stoker.devices()
    assert tensor.device.startswith(device)
    assert to_torch(tensor).dtype == values.dtype
    assert to_torch(tensor).tolist() == values.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_convert_to_any_dtype(dtype):
    values = [0.0, 1.5, 20.25]
    expected = torch.tensor(values).to(DTYPES[dtype])
    assert to_torch(stoker.tensor(values, dtype=dtype)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("values", "dtype", "shape"),
    [
        (2.5, "f32", ()),
        ([[1, 2]], "i64", (1, 2)),
        ([True], "bool", (1,)),
        ([], "f32", (0,)),
        (np.float64(1), "f64", ()),
        (np.zeros((0, 3)), "f64", (0, 3)),
    ],
)
def test_default_dtypes(values, dtype, shape):
    tensor = stoker.tensor(values)
    assert (tensor.dtype, tensor.shape, tensor.device) == (dtype, shape, "cpu")
    np.testing.assert_array_equal(tensor.numpy(), values)


def test_python_floats_reach_f64_unrounded():
    assert stoker.tensor(0.1, dtype="f64").numpy() == 0.1


def test_tensor_copies_and_from_dlpack_shares():
    array = X.copy()
    copied, shared = stoker.tensor(array), stoker.from_dlpack(array)
    array += 1
    np.testing.assert_array_equal(copied.numpy(), X)
    np.testing.assert_array_equal(shared.numpy(), X + 1)


def test_exports_share_memory_and_outlive_the_tensor():
    tensor = stoker.tensor(X)
    array, exported = np.asarray(tensor), torch.from_dlpack(tensor)
    del tensor
    gc.collect()
    array[0, 0, 0] = 99
    assert exported[0, 0, :2].tolist() == [99, 1]


def test_a_view_holds_its_array_and_then_lets_go():
    array = X.copy()
    alive = weakref.ref(array)
    view = stoker.from_dlpack(array).slice(0, 1, 2)
    del array
    assert alive() is not None
    del view
    assert alive() is None


def test_read_only_memory_stays_read_only():
    array = np.frombuffer(X.tobytes(), dtype=np.float32)
    assert not stoker.from_dlpack(array).slice(0, 0, 2).numpy().flags.writeable
    assert stoker.tensor(array).numpy().flags.writeable


def test_views(device):
    tensor, peer = stoker.tensor(X, device=device), torch.from_numpy(X)
    assert_equal(tensor.reshape((4, -1)), peer.reshape(4, -1))
    assert_equal(tensor.transpose(0, -1), peer.transpose(0, -1))
    assert_equal(tensor.slice(1, 1, 3), peer[:, 1:3])
    assert_equal(tensor.broadcast_to((5, 2, 3, 4)), peer.expand(5, 2, 3, 4))
    assert_equal(tensor.as_strided((3, 2), (5, 2), 1), peer.as_strided((3, 2), (5, 2), 1))
    np.testing.assert_array_equal(tensor.as_strided([3], [-2], 9).numpy(), [9, 7, 5])


def test_repr():
    assert repr(stoker.tensor(X, "bf16")) == "Tensor(shape=(2, 3, 4), dtype='bf16', device='cpu')"


REFUSALS = {
    "float32": lambda: stoker.tensor(X, dtype="float32"),
    "abacus": lambda: stoker.tensor(X, device="abacus"),
    "uint16": lambda: stoker.tensor(X.astype(np.uint16)),
    "byte order": lambda: stoker.from_dlpack(X.astype(">f4")),
    "expected a tensor, got list": lambda: stoker.from_dlpack([1]),
    "8": lambda: stoker.from_dlpack(np.zeros((1,) * 9)),
    r"no bf16.*ops\.cast": lambda: stoker.tensor(X, dtype="bf16").numpy(),
    r"\[5, 5\]": lambda: stoker.tensor(X).reshape((5, 5)),
    "integers": lambda: stoker.tensor(X).reshape((2.5, 4)),
    "outside": lambda: stoker.tensor(X).as_strided((25,), (1,)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_tensor_names_its_cause(message):
    with pytest.raises(stoker.Error, match=message) as raised:
        REFUSALS[message]()
    assert raised.value.code == "invalid_argument"


def test_a_missing_device_is_an_error():
    with pytest.raises(stoker.Error, match=r"(?i)cuda") as raised:
        stoker.tensor(X, device="cuda:99")
    assert raised.value.code == "no_device"


@pytest.mark.in_software_too
@pytest.mark.parametrize("device", ["vulkan"], indirect=True)
def test_vulkan_memory_is_copied_out_and_never_shared(device):
    tensor = stoker.tensor(X, device=device)
    np.testing.assert_array_equal(tensor.numpy(), X)
    with pytest.raises(BufferError, match="move it to the CPU first"):
        torch.from_dlpack(tensor)


def test_lack_of_memory_is_an_error(device):
    huge = stoker.tensor([1.0], device=device).broadcast_to([2**55])
    with pytest.raises(stoker.Error) as raised:
        stoker.ops.copy(huge)
    assert raised.value.code == "out_of_memory"
