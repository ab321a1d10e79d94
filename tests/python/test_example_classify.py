"""examples/classify.py on a real photograph, against PyTorch. The first run downloads the model."""

import runpy
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "classify.py"))


def reference_logits(x):
    stored = load_file(hf_hub_download(EXAMPLE["MODEL"], "model.safetensors"))

    def layer(x, conv, norm, stride):
        kernels = stored[f"{conv}.weight"]
        fields = ["running_mean", "running_var", "weight", "bias"]
        x = F.conv2d(x, kernels, stride=stride, padding=kernels.shape[-1] // 2)
        return F.batch_norm(x, *(stored[f"{norm}.{field}"] for field in fields))

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in range(8):
        name = f"layer{block // 2 + 1}.{block % 2}"
        stride = 2 if block in (2, 4, 6) else 1
        y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        if stride == 2:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = (x + layer(y, f"{name}.conv2", f"{name}.bn2", 1)).relu()
    return F.linear(x.mean((2, 3)), stored["fc.weight"], stored["fc.bias"])


def test_it_gives_pytorchs_logits(device, tmp_path, monkeypatch, capsys):
    photograph = distribution("matplotlib").locate_file(
        "matplotlib/mpl-data/sample_data/grace_hopper.jpg"
    )
    saved = tmp_path / "logits.npy"
    words = ["classify.py", photograph, "--device", device, "--logits", saved]
    monkeypatch.setattr(sys, "argv", [str(word) for word in words])
    EXAMPLE["main"]()

    expected = reference_logits(torch.from_numpy(EXAMPLE["load_photograph"](photograph)))
    np.testing.assert_allclose(np.load(saved), expected, atol=1e-4)
    assert "military uniform" in capsys.readouterr().out


def test_it_names_a_file_that_is_no_photograph(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["classify.py", __file__])
    with pytest.raises(SystemExit, match="1"):
        EXAMPLE["main"]()
    assert f"cannot identify image file '{__file__}'" in capsys.readouterr().err
