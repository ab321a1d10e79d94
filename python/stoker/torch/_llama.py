"""Swaps Stoker's operators into a Llama of transformers.

Each module becomes a subclass of what it was, so its parameters, their names and its hooks stay.
"""

import functools
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaMLP, LlamaRMSNorm

from stoker._native import Contract
from stoker.torch import ops
from stoker.torch._host import CONTRACT_FIELDS

Model = TypeVar("Model", bound=nn.Module)
Fields = dict[str, Any]


class StokerRMSNorm(LlamaRMSNorm):
    contract: Fields

    def forward(self, hidden_states: Tensor) -> Any:
        return ops.rms_norm(hidden_states, self.weight, eps=self.variance_epsilon, **self.contract)


class StokerMLP(LlamaMLP):
    contract: Fields

    def forward(self, x: Tensor) -> Any:
        return self.down_proj(ops.swiglu(self.gate_proj(x), self.up_proj(x), **self.contract))


class StokerLinear(nn.Linear):
    contract: Fields

    def forward(self, input: Tensor) -> Any:
        if torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        if self.bias is None:
            return ops.matmul(input, self.weight.t(), **self.contract)
        return ops.matmul_bias(input, self.weight.t(), self.bias, **self.contract)


class StokerAttention(LlamaAttention):
    contract: Fields

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor | None = None,
        **others: Any,
    ) -> Any:
        if self.training and self.attention_dropout:
            return super().forward(hidden_states, position_embeddings, attention_mask, **others)
        batch, length, _ = hidden_states.shape
        q, k, v = (
            project(hidden_states).view(batch, length, -1, self.head_dim).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        tables = rope_tables(*position_embeddings)
        q, k = ops.rope(q, *tables, **self.contract), ops.rope(k, *tables, **self.contract)
        # The cache has had both names.
        cache = others.get("cache", others.get("past_key_values"))
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx)

        options: Fields = {"scale": self.scaling, **self.contract}
        # As for PyTorch's SDPA, no mask means that several queries start at the first key.
        if attention_mask is None and length > 1:
            options.update(causal=True, q_offset=0)
        if torch.is_grad_enabled():
            y, _ = ops.attention(q, k, v, None, attention_mask, return_lse=True, **options)
        else:
            y = ops.attention(q, k, v, None, attention_mask, **options)
        return self.o_proj(y.transpose(1, 2).reshape(batch, length, -1)), None


def rope_tables(cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """From [1 or B, S, D]. The rows of a batch go end to end, for `positions` to pick from."""
    batch, length, _ = cos.shape
    if batch == 1:
        return cos[0], sin[0]
    positions = torch.arange(batch * length, device=cos.device).view(batch, length)
    return cos.flatten(0, 1), sin.flatten(0, 1), positions


def causal_loss(
    contract: Fields,
    logits: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **others: Any,
) -> Any:
    """That of transformers, without its f32 copy of the logits."""
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    loss = ops.cross_entropy(
        logits.flatten(0, -2),
        shift_labels.flatten().to(logits.device),
        reduction="mean" if num_items_in_batch is None else "sum",
        ignore_index=ignore_index,
        out_dtype="f32",
        **contract,
    )
    if isinstance(num_items_in_batch, Tensor):
        return loss / num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def swap(model: Model, *, linear: bool = False, contract: Contract | None = None) -> Model:
    """Makes a Llama run its norms, rope, attention, SwiGLU and loss on Stoker, and returns it.

    With `linear`, its plain `nn.Linear` layers do too, as a contract for the whole model needs.
    """
    llama: Any = model
    if not any(isinstance(module, LlamaAttention) for module in model.modules()):
        raise TypeError(f"expected a Llama of transformers, got {type(model).__name__}")
    swaps: dict[type, type] = {LlamaRMSNorm: StokerRMSNorm, LlamaAttention: StokerAttention}
    if llama.config.hidden_act == "silu":
        swaps[LlamaMLP] = StokerMLP
    if linear:
        swaps[nn.Linear] = StokerLinear

    # Each keyword that a call spells out costs time.
    asked, usual = contract or Contract(), Contract()
    fields = {
        name: getattr(asked, name)
        for name in CONTRACT_FIELDS
        if getattr(asked, name) != getattr(usual, name)
    }
    llama.set_attn_implementation("sdpa")  # For the form of its masks.
    for module in llama.modules():
        module.__class__ = swaps.get(type(module), type(module))
        if isinstance(module, StokerRMSNorm | StokerMLP | StokerLinear | StokerAttention):
            module.contract = fields
    if getattr(llama, "loss_type", None) == "ForCausalLM":
        llama.loss_function = functools.partial(causal_loss, fields)
    return model
