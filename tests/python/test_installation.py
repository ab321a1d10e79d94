"""The ways to take Stoker, each tried outside the checkout on what `./dev` has built."""

import json
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import stoker
from manual import ROOT, examples_in, save_small_chat_model
from torch_peer import IS_FULL

BUILD = ROOT / "build/wheel"
LIBRARIES = Path(stoker.__file__).parent / "lib"
# With this flag, and two folders below the source, a build finds its objects in ccache.
AS_IN_DEV = "CMAKE_COMPILE_WARNING_AS_ERROR=ON"
builds_anew = pytest.mark.skipif(not IS_FULL, reason="it builds anew, so only under --full")
# Whose code an installation holds, beside the libraries that lie in lib/stoker/.
COMPILED_IN = "stoker CLI11 DLPack nanobind nlohmann_json robin_map Vulkan VulkanMemoryAllocator"


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def check_licences(prefix):
    bundle = prefix / "lib/stoker"
    texts = {
        folder.name.lower(): "".join(p.read_text() for p in folder.rglob("*") if p.is_file())
        for folder in bundle.glob("licenses/*")
    }
    assert set(COMPILED_IN.lower().split()) <= texts.keys()
    for library in bundle.glob("*.so*"):
        assert library.name.lower().removeprefix("lib").startswith(tuple(texts)), library
    for name, text in texts.items():
        assert re.search("Permission is hereby|Redistribution and use|TERMS AND COND", text), name


def build_and_run_engines(folder, build, keyword, *options):
    """Of the examples in C and C++, by the manual's lines of CMake that have `keyword`."""
    (lines,) = [each.code for each in examples_in("cmake") if keyword in each.code]
    for source, language in [("embed.c", "C"), ("quickstart.cpp", "CXX")]:
        shutil.copy(ROOT / "examples" / source, folder)
        head = "cmake_minimum_required(VERSION 3.25)\n"
        head += f"project(engine {language})\nadd_executable(engine {source})\n"
        (folder / "CMakeLists.txt").write_text(head + lines)
        output_of("cmake", "-S", ".", "-B", build, *options, cwd=folder)
        output_of("cmake", "--build", build, cwd=folder)
        output_of(folder / build / "engine")


def test_an_outside_project_finds_an_installation_that_has_moved(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "second")
    build_and_run_engines(
        tmp_path, "build", "find_package", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    assert str(ROOT) not in output_of("ldd", tmp_path / "build/engine", env={})
    assert "cpu" in output_of(prefix / "bin/stoker", "devices")
    check_licences(prefix)


@builds_anew
def test_an_outside_project_builds_it_as_a_subdirectory(tmp_path):
    output_of("git", "clone", ROOT, tmp_path / "stoker")
    options = ["-GUnix Makefiles", "-DCMAKE_BUILD_TYPE=Release", f"-D{AS_IN_DEV}"]
    build_and_run_engines(tmp_path, "stoker/build", "add_subdirectory", *options)


def install_and_run(folder, *arguments):
    """In a new environment, which does not see this one's packages."""
    venv.create(folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    output_of(*pip, "install", "--no-deps", "--no-cache-dir", *arguments, cwd=folder)
    save_small_chat_model(folder / "model")
    command = [folder / "venv/bin/stoker", "run", "model", "Hello", "--max-tokens", "3", "--json"]
    assert len(json.loads(output_of(*command, cwd=folder, env={}))["tokens"]) == 3
    (program,) = folder.glob("venv/lib/*/site-packages/stoker/bin/stoker")
    assert str(ROOT) not in output_of("ldd", program, env={})
    check_licences(program.parents[1])


def test_the_wheel_is_small_and_runs_anywhere(tmp_path):
    (wheel,) = ROOT.glob("build/dist/*.whl")
    assert wheel.stat().st_size < 25e6
    install_and_run(tmp_path, wheel)


@builds_anew
def test_pip_installs_it_from_git(tmp_path):
    install_and_run(
        tmp_path, f"git+file://{ROOT}", "-Cbuild-dir=build/wheel", f"-Ccmake.define.{AS_IN_DEV}"
    )


def exports_of(library):
    """Each symbol's name, and its version."""
    listing = output_of("nm", "--dynamic", "--demangle", "--defined-only", LIBRARIES / library)
    return re.findall(r"^\w+ [^A] (.*)@@(\w+)$", listing, re.MULTILINE), listing.count("\n")


@pytest.mark.parametrize("library", ["libstoker.so", "libstoker_models.so"])
def test_only_what_the_headers_declare_is_exported(library):
    headers = "".join(path.read_text() for path in ROOT.glob("include/stoker/**/*.*"))
    declared = {*re.findall(r"\w+", headers), "operator"}
    symbols, lines = exports_of(library)
    assert len(symbols) == lines - 2, "all but the two versions' own have a version"
    for symbol, version in symbols:
        name = re.match(
            r"(?:[a-z ]+ for )?(?:stoker::(?:experimental::)?|(?=stoker_))(\w+)", symbol
        )
        assert name, symbol
        assert version == "STOKER_PRIVATE" or name[1].removesuffix("_into") in declared, symbol
        assert not re.match(r"stoker::(cpu|vulkan|ops|detail|formats|models|train)::", symbol)


def test_every_operator_and_c_function_is_exported():
    exported = {re.match(r"[\w:]+", symbol)[0] for symbol, _ in exports_of("libstoker.so")[0]}
    in_c = re.findall(r"(stoker_\w+)\(", (ROOT / "include/stoker/stoker.h").read_text())
    in_cpp = [f"stoker::{name}" for name in stoker.ops.__all__ if name != "fused_expr"]
    assert {*in_c, *in_cpp} <= exported
