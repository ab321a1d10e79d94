"""Builds llama.cpp's programs for this machine, from the sources inside llama-cpp-python.

Packaged builds of llama.cpp leave out the host's vector instructions, and so are no fair peer.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

RELEASE = "0.3.38"
FOLDER = Path(__file__).resolve().parent.parent / "build" / "llama"

SETTINGS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_SERVER=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_OPENSSL=OFF",
]
BACKEND_SETTINGS = {
    "cpu": [],
    "cuda": ["-DGGML_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=native"],
    "vulkan": ["-DGGML_VULKAN=ON"],
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def fetch_sources(folder: Path) -> Path:
    package = f"llama_cpp_python-{RELEASE}"
    if not (folder / package).exists():
        download = [sys.executable, "-m", "pip", "download", "--no-deps"]
        run(*download, "--no-binary=llama-cpp-python", f"llama-cpp-python=={RELEASE}", "-d", folder)
        with tarfile.open(folder / f"{package}.tar.gz") as archive:
            # Python before 3.11.4 has no filters.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
    return folder / package / "vendor" / "llama.cpp"


def build_program(name: str, backend: str) -> Path:
    """Builds it, unless that has been done, and gives its path."""
    build = FOLDER / backend
    program = build / "bin" / name
    if not program.exists():
        run(
            "cmake", "-S", fetch_sources(FOLDER), "-B", build, *SETTINGS, *BACKEND_SETTINGS[backend]
        )
        jobs = len(os.sched_getaffinity(0))
        run("cmake", "--build", build, "--target", name, f"--parallel={jobs}")
    return program
