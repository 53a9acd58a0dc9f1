"""A vision tower's attention in bfloat16, for CPUs that have instructions for that but no AMX, such as AMD's Zen 5."""

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

_FEWEST_TOKENS = 512  # with fewer, the calls cost more than they save
_SCORES_IN_CACHE = 2**19


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """`scaled_dot_product_attention`. On these CPUs torch's own is slower in bfloat16 than in float32."""
    is_plain = attn_mask is None and not (dropout_p or is_causal) and query.shape == key.shape == value.shape
    if not is_plain or query.dtype != torch.bfloat16 or query.ndim != 4 or query.shape[2] < _FEWEST_TOKENS:
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scaled = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    heads = zip(*(each.flatten(0, 1).contiguous() for each in (scaled, key, value)), strict=True)
    # For a gradient the scores are computed again, since keeping them would take memory for every pair of tokens.
    has_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in (query, key, value))
    outputs = [checkpoint(_of_head, *head, use_reentrant=False) if has_gradient else _of_head(*head) for head in heads]
    return torch.stack(outputs).view(query.shape)


def _of_head(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """A few queries at a time, so that their scores stay in the cache."""
    keys = key.T.contiguous()
    return torch.cat([(some @ keys).softmax(-1) @ value for some in query.split(max(_SCORES_IN_CACHE // len(key), 1))])
