"""What varlen_attn computes, one sequence at a time."""

import itertools

import torch
import torch.nn.functional as F


def plain_varlen_attn(
    query, key, value, query_starts, key_starts, *_, scale=None, window_size=(-1, -1), **__
):
    before, after = (reach if reach >= 0 else torch.inf for reach in window_size)
    bounds = (itertools.pairwise(starts.tolist()) for starts in (query_starts, key_starts))
    outputs = []
    for (first, end), (first_key, end_key) in zip(*bounds, strict=True):
        ahead = torch.arange(first_key - end_key, 0) - torch.arange(first - end, 0)[:, None]
        own = query[first:end], key[first_key:end_key], value[first_key:end_key]
        mask = (-before <= ahead) & (ahead <= after)
        by_head = (x.transpose(0, 1) for x in own)
        outputs.append(F.scaled_dot_product_attention(*by_head, mask, scale=scale, enable_gqa=True))
    return torch.cat(outputs, 1).transpose(0, 1)
