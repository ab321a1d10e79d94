#!/usr/bin/env python3
"""Write a GGUF file in the shape of a Llama model, with random weights, for timing.

Stoker and llama.cpp both load it. It has no vocabulary, so it cannot write text.
"""

import argparse
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

ALIGNMENT = 32
WEIGHT_DEVIATION = 0.02
# Every matrix repeats one pool of blocks, so that 8B takes seconds to write. Caches go by address,
# not by content, and gain nothing from that. A prime, so that no two rows are the same.
POOL_BLOCKS = 1_000_003


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied_output: bool

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def settings(self) -> dict[str, Any]:
        """As transformers names them."""
        return {
            "vocab_size": self.vocabulary,
            "hidden_size": self.width,
            "intermediate_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "tie_word_embeddings": self.tied_output,
        }


@dataclass(frozen=True)
class Encoding:
    ggml_type: int
    block_weights: int
    block_bytes: int
    # A quantised block is random bytes but for its f16 scales, by offset. These values give
    # weights of about WEIGHT_DEVIATION around zero, which keeps the activations finite.
    scales: dict[int, float] = field(default_factory=dict)


SHAPES = {
    "135m": Shape(30, 576, 1536, heads=9, kv_heads=3, vocabulary=49152, tied_output=True),
    "1b": Shape(16, 2048, 8192, heads=32, kv_heads=8, vocabulary=128256, tied_output=True),
    "8b": Shape(32, 4096, 14336, heads=32, kv_heads=8, vocabulary=128256, tied_output=False),
}

ENCODINGS = {
    "f32": Encoding(0, 1, 4),
    "f16": Encoding(1, 1, 2),
    "bf16": Encoding(30, 1, 2),
    "q4_0": Encoding(2, 32, 18, {0: 4.3e-3}),
    "q8_0": Encoding(8, 32, 34, {0: 2.7e-4}),
    "q4_k": Encoding(12, 256, 144, {0: 7.7e-5, 2: 5.8e-4}),
    "q6_k": Encoding(14, 256, 210, {208: 1.5e-5}),
}


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    encoding: Encoding

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.encoding.block_weights * self.encoding.block_bytes


def list_weights(shape: Shape, encoding: Encoding) -> Iterator[Weight]:
    def matrix(name: str, rows: int, columns: int = shape.width) -> Weight:
        if columns % encoding.block_weights:
            raise ValueError(f"rows of {columns} are no whole blocks of {encoding.block_weights}")
        return Weight(f"{name}.weight", (rows, columns), encoding)

    def norm(name: str) -> Weight:
        return Weight(f"{name}.weight", (shape.width,), ENCODINGS["f32"])

    yield matrix("token_embd", shape.vocabulary)
    for layer in range(shape.layers):
        yield norm(f"blk.{layer}.attn_norm")
        yield matrix(f"blk.{layer}.attn_q", shape.width)
        yield matrix(f"blk.{layer}.attn_k", shape.kv_heads * shape.head_size)
        yield matrix(f"blk.{layer}.attn_v", shape.kv_heads * shape.head_size)
        yield matrix(f"blk.{layer}.attn_output", shape.width)
        yield norm(f"blk.{layer}.ffn_norm")
        yield matrix(f"blk.{layer}.ffn_gate", shape.hidden)
        yield matrix(f"blk.{layer}.ffn_up", shape.hidden)
        yield matrix(f"blk.{layer}.ffn_down", shape.width, shape.hidden)
    yield norm("output_norm")
    if not shape.tied_output:
        yield matrix("output", shape.vocabulary)


def list_settings(shape: Shape) -> dict[str, str | int | float]:
    return {
        "general.architecture": "llama",
        "llama.vocab_size": shape.vocabulary,
        "llama.context_length": 32768,
        "llama.block_count": shape.layers,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": shape.head_size,
        "llama.rope.freq_base": 500_000.0,
        "tokenizer.ggml.model": "no_vocab",
    }


def pack_string(value: str) -> bytes:
    encoded = value.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def pack_value(value: str | int | float) -> bytes:
    """The value's GGUF type tag, then the value."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + pack_string(value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    return struct.pack("<If", 6, value)


def pack_header(settings: dict[str, str | int | float], weights: list[Weight]) -> bytes:
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(weights), len(settings))]
    parts += [pack_string(key) + pack_value(value) for key, value in settings.items()]
    offset = 0
    for weight in weights:
        rank = len(weight.shape)
        parts.append(pack_string(weight.name))
        parts.append(struct.pack(f"<I{rank}Q", rank, *reversed(weight.shape)))
        parts.append(struct.pack("<IQ", weight.encoding.ggml_type, offset))
        offset += weight.size + -weight.size % ALIGNMENT
    return b"".join(parts)


def random_blocks(dtype: str) -> bytes:
    random = np.random.default_rng(0)
    encoding = ENCODINGS[dtype]
    if encoding.scales:
        blocks = random.integers(256, size=(POOL_BLOCKS, encoding.block_bytes), dtype=np.uint8)
        for offset, scale in encoding.scales.items():
            blocks[:, offset : offset + 2] = list(struct.pack("<e", scale))
        return blocks.tobytes()
    values = random.normal(0, WEIGHT_DEVIATION, POOL_BLOCKS)
    if dtype == "bf16":
        return values.astype("<f4").view("<u2")[1::2].tobytes()
    return values.astype(f"<f{encoding.block_bytes}").tobytes()


def write_repeated(file: BinaryIO, pattern: bytes, size: int) -> None:
    """Writes `size` bytes of `pattern`, then pads to where the next tensor may begin."""
    for written in range(0, size, len(pattern)):
        file.write(memoryview(pattern)[: size - written])
    file.write(bytes(-size % ALIGNMENT))


def write_model(path: Path, shape: Shape, dtype: str) -> None:
    weights = list(list_weights(shape, ENCODINGS[dtype]))
    header = pack_header(list_settings(shape), weights)
    blocks = random_blocks(dtype)
    ones = struct.pack("<f", 1) * shape.width
    with path.open("wb") as file:
        write_repeated(file, header, len(header))
        for weight in weights:
            write_repeated(file, blocks if len(weight.shape) == 2 else ones, weight.size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("dtype", choices=ENCODINGS, help="how the matrices are stored")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    try:
        write_model(arguments.output, SHAPES[arguments.shape], arguments.dtype)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
