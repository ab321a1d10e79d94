"""Fixtures for all Python tests, which take the package and the command as a user's would be."""

import json
import subprocess

import pytest

import stoker


@pytest.fixture(scope="session", params=["cpu", "cuda", "vulkan"])
def device(request):
    """The name of each device in turn. The test is skipped where the device is absent."""
    try:
        stoker.tensor([0.0], device=request.param)
    except stoker.Error as error:
        if error.code != "no_device":
            raise
        pytest.skip(str(error))
    return request.param


class Command:
    """Runs the `stoker` that is on the PATH."""

    def __call__(self, *arguments, status=0):
        words = ["stoker", *map(str, arguments)]
        result = subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
        assert result.returncode == status, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)


@pytest.fixture(scope="session")
def command():
    return Command()


@pytest.fixture(scope="session")
def software_devices(command):
    return {entry["name"] for entry in command.json("devices") if entry["software"]}


@pytest.fixture(autouse=True)
def spare_software_devices(request):
    """Compiling and running shaders on the CPU is slow, so only marked tests do it."""
    if "device" not in request.fixturenames or request.node.get_closest_marker("in_software_too"):
        return
    if f"{request.getfixturevalue('device')}:0" in request.getfixturevalue("software_devices"):
        pytest.skip("this test needs a real GPU")
