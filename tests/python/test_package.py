"""The package as pip installs it: whole, and independent of the checkout."""

import importlib.metadata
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


ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/python.md", "docs/training.md"]
MANUAL = "".join((ROOT / page).read_text() for page in PAGES)


@pytest.mark.parametrize("index", range(MANUAL.count("```python")))
def test_the_manuals_examples_hold(index):
    exec(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[index], {})
