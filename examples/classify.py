"""Classifies a photograph with ResNet-18: python examples/classify.py PHOTOGRAPH [--device cuda]

It needs `pip install huggingface_hub pillow safetensors`, and downloads 47 MB on its first run.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import stoker
from stoker import Tensor, ops

MODEL = "timm/resnet18.a1_in1k"
# That repository has no names for ImageNet's classes, and this one does.
CLASS_NAMES = "microsoft/resnet-50"
BATCH_NORM_EPS = 1e-5


def read_json(repository: str) -> dict[str, dict[str, object]]:
    settings: dict[str, dict[str, object]]
    settings = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    return settings


def load_photograph(path: Path) -> NDArray[np.float32]:
    """Its centre as [1, 3, 224, 224], scaled as the model was trained."""
    settings = read_json(MODEL)["pretrained_cfg"]
    with Image.open(path) as file:
        photograph = ImageOps.exif_transpose(file).convert("RGB")
    border = round(224 * (1 / float(str(settings["crop_pct"])) - 1) / 2)
    square = ImageOps.fit(photograph, (224 + 2 * border,) * 2, Image.Resampling.BICUBIC)
    pixels = np.asarray(ImageOps.crop(square, border)) / 255
    scaled = (pixels - np.array(settings["mean"])) / np.array(settings["std"])
    return np.asarray(scaled.transpose(2, 0, 1)[None], np.float32)


def max_pool(x: Tensor) -> Tensor:
    """Over windows of 3 x 3, two apart. It follows a ReLU, so zeros do for padding."""
    batch, channels, height, width = x.shape
    padded = ops.pad(x, pads=[(0, 0), (0, 0), (1, 1), (1, 1)], mode="constant")
    image, plane, row, _ = padded.strides
    shape = (batch, channels, (height + 1) // 2, (width + 1) // 2, 3, 3)
    windows = padded.as_strided(shape, (image, plane, 2 * row, 2, row, 1))
    pooled: Tensor = ops.amax(windows, dims=(4, 5))
    return pooled


class ResNet18:
    def __init__(self, device: str) -> None:
        stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
        layers = {"fc": [stored["fc.weight"].T, stored["fc.bias"]]}
        for key, kernels in stored.items():
            if kernels.ndim != 4:
                continue
            # At inference, the batch norm after a convolution is part of its weights and bias.
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = stored[f"{norm}.weight"] / np.sqrt(
                stored[f"{norm}.running_var"] + BATCH_NORM_EPS
            )
            bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale
            layers[name] = [kernels * scale[:, None, None, None], bias]
        self.weights = {
            name: [stoker.tensor(array, device=device) for array in arrays]
            for name, arrays in layers.items()
        }

    def conv(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        kernels, bias = self.weights[name]
        y: Tensor = ops.conv2d(x, kernels, bias, stride=stride, padding=kernels.shape[-1] // 2)
        return y

    def block(self, name: str, x: Tensor) -> Tensor:
        shrinks = f"{name}.downsample.0" in self.weights
        y = ops.relu(self.conv(f"{name}.conv1", x, 2 if shrinks else 1))
        shortcut = self.conv(f"{name}.downsample.0", x, 2) if shrinks else x
        total: Tensor = ops.fused_expr(
            self.conv(f"{name}.conv2", y), shortcut, expr="relu(add(x0, x1))"
        )
        return total

    def logits(self, images: Tensor) -> Tensor:
        x = max_pool(ops.relu(self.conv("conv1", images, 2)))
        for layer in range(1, 5):
            x = self.block(f"layer{layer}.1", self.block(f"layer{layer}.0", x))
        scores: Tensor = ops.matmul_bias(ops.mean(x, dims=(2, 3)), *self.weights["fc"])
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies a photograph with ResNet-18.")
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--logits", type=Path, help="a .npy file to save all 1,000 logits to")
    arguments = parser.parse_args()
    try:
        image = stoker.tensor(load_photograph(arguments.photograph), device=arguments.device)
        logits = ResNet18(arguments.device).logits(image)
    except (OSError, stoker.Error) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    if arguments.logits:
        np.save(arguments.logits, logits.numpy())

    names = read_json(CLASS_NAMES)["id2label"]
    shares, classes = ops.topk(ops.softmax(logits), k=5)
    for share, index in zip(shares.numpy()[0], classes.numpy()[0], strict=True):
        print(f"{share:6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main()
