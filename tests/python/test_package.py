"""The package as pip installs it: whole, and independent of the checkout."""

import ast
import importlib.metadata
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import stoker

PACKAGE = Path(stoker.__file__).resolve().parent
SYSTEM_LIBRARY = re.compile(r"ld-linux|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+)\.so")


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize("pattern", ["_native*.so", "bin/stoker"])
def test_every_library_comes_from_the_package_or_the_system(pattern):
    (binary,) = PACKAGE.glob(pattern)
    loaded = dict(re.findall(r"(\S+) => (\S+)", output_of("ldd", binary)))
    ours = {name: path for name, path in loaded.items() if not SYSTEM_LIBRARY.search(name)}
    assert {"libstoker.so", "libstoker_models.so"} <= ours.keys()
    for name, path in ours.items():
        assert Path(path).resolve().is_relative_to(PACKAGE), name


def test_it_runs_in_any_folder(tmp_path):
    program = "import stoker; x = stoker.tensor([1, 2]); print(stoker.ops.add(x, x).numpy())"
    assert output_of(sys.executable, "-c", program, cwd=tmp_path) == "[2 4]\n"
    assert "cpu" in output_of(sys.executable, "-m", "stoker", "devices", cwd=tmp_path)


def test_it_has_one_version(command):
    assert command("--version").stdout == f"stoker {stoker.__version__}\n"
    assert importlib.metadata.version("stoker") == stoker.__version__


def test_it_neither_links_nor_imports_pytorch():
    program = "import stoker; print('torch' in open('/proc/self/maps').read())"
    assert output_of(sys.executable, "-c", program) == "False\n"


def test_the_stubs_declare_each_operator_as_it_is():
    stubs = {}
    for node in ast.parse((PACKAGE / "ops.pyi").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            stubs.setdefault(node.name, node)
    assert {*stubs, "pack"} == set(stoker.ops.__all__)
    for name, stub in stubs.items():
        function = getattr(stoker.ops, name)
        declared = {node.arg for node in ast.walk(stub.args) if isinstance(node, ast.arg)}
        real = set(inspect.signature(function).parameters) - ({"x1"} if name == "concat" else set())
        assert (declared, ast.get_docstring(stub)) == (real, function.__doc__)
    assert "Returns: values, indices\nDtypes: f64, f32" in stoker.ops.topk.__doc__


def test_the_stubs_let_a_type_checker_find_mistakes(tmp_path):
    pytest.importorskip("mypy")
    program = """
from stoker import fuse, ops, tensor
values, indices = ops.topk(tensor([1.0]), k=1)
fuse(lambda x: ops.clamp(x, max=6))(ops.sum(values, dims=(0,)).transpose(0, 0))
ops.softmax(values, dim="last")
ops.rms_norm(values, epsilon=1e-6)
"""
    words = [sys.executable, "-m", "mypy", "-c", program]
    report = subprocess.run(words, capture_output=True, text=True, check=False, cwd=tmp_path).stdout
    assert set(re.findall(r"^<string>:(\d+): error", report, re.MULTILINE)) == {"5", "6"}, report
