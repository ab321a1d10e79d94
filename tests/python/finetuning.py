"""Runs of `stoker finetune` on small random models, and the same runs in PyTorch."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

import checkpoints
import stoker
from checkpoints import VOCABULARY

# The `stoker` on the PATH is a script that starts this, and takes longer than most runs here.
PROGRAM = Path(stoker.__file__).parent / "bin" / "stoker"
CONTEXT = 16
# AdamW magnifies the rounding of small gradients: in six steps, PyTorch's own f32 losses stray
# from its f64 ones by 1e-5.
ROUNDING = 1e-4
END = 1
# Token i is spelled as one character, and token 0 is the newline.
SPELLINGS = ["\n", *(chr(0x4E00 + token) for token in range(1, VOCABULARY))]
LINES = [[2 + token % 40 for token in checkpoints.random_ids(count)] for count in range(20, 40)]


def spell(ids):
    return "".join(SPELLINGS[token] for token in ids)


def save_model(folder, variant="llama3", **changes):
    """The padding token is in the data, since transformers does not train its embedding."""
    model = checkpoints.save(folder, variant, eos_token_id=END, pad_token_id=2, **changes)
    vocabulary = {spelling: token for token, spelling in enumerate(SPELLINGS)}
    content = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(content | {"decoder": {"type": "Fuse"}}))
    return model


def records():
    return [json.dumps({"text": spell(line)}) for line in LINES]


def tokens_of_records():
    return [token for line in LINES for token in [*line, END]]


@dataclass
class Job:
    """A model and its data. Keywords become flags, over those of a short run on the CPU."""

    folder: Path

    @property
    def model(self):
        return self.folder / "model"

    @property
    def data(self):
        return self.folder / "data.jsonl"

    def prepare(self, variant="llama3", **changes):
        self.data.write_text("\n".join(records()) + "\n")
        return save_model(self.model, variant, **changes)

    def words(self, out="out", model=None, **flags):
        usual = {"data": self.data, "steps": 6, "batch": 2, "context": CONTEXT, "lr": 1e-3}
        usual |= {"device": "cpu", "threads": 1, "out": self.folder / out}
        words = [str(PROGRAM), "finetune", str(model or self.model), "--json"]
        for name, value in (usual | flags).items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return words

    def run(self, *arguments, **flags):
        return json.loads(execute(self.words(*arguments, **flags)).stdout)

    def refusal(self, *arguments, **flags):
        return execute(self.words(*arguments, **flags), status=1).stderr

    def weights(self, out="out"):
        return load_file(self.folder / out / "model.safetensors")

    def files(self, out="out"):
        return {path.name: path.read_bytes() for path in (self.folder / out).iterdir()}


def execute(words, status=0, **options):
    result = subprocess.run(
        words, capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert result.returncode == status, result.stderr
    return result


def train_in_pytorch(
    model, tokens, steps=6, batch=2, context=CONTEXT, lr=1e-3, warmup=1, weight_decay=0, clip=1
):
    """Gives the losses. The model stays in evaluation mode, which is without dropout."""
    sequences = torch.tensor(tokens).unfold(0, context + 1, context)
    matrices = [p for p in model.parameters() if p.ndim == 2]
    vectors = [p for p in model.parameters() if p.ndim == 1]
    groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors}]
    optimizer = torch.optim.AdamW(groups, lr, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min(1, (i + 1) / warmup))
    losses = []
    for step in range(steps):
        rows = sequences[torch.arange(step * batch, (step + 1) * batch) % len(sequences)]
        logits = model(rows[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip or np.inf)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses
