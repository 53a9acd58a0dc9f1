"""Random weights under which a wrong image or a wrong position changes the answer.

With the library's own initialisation attention is nearly uniform and every output nearly the same.
"""

import torch

QUERY_GAIN = 2.0
LOGIT_GAIN = 2.0


def _drawn(module, path, name, parameter):
    noise = torch.randn_like(parameter)
    if isinstance(module, torch.nn.Embedding):
        return noise / float(getattr(module, "embed_scale", 1))
    if name == "query_tokens":
        return noise
    if name == "A_log":  # a slow decay, so that linear attention remembers the image
        return noise * 0.3 - 4
    if parameter.ndim == 1:
        return parameter + 0.1 * noise
    noise /= parameter[0].numel() ** 0.5
    if path.endswith(".q"):  # T5 leaves its attention scores unscaled
        return noise / 2
    return noise * QUERY_GAIN if path.endswith("q_proj") and "language_model" in path else noise


@torch.no_grad()
def randomize(model, tokenizer, stop_ids):
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.copy_(_drawn(module, path, name, parameter))
    for module in model.modules():
        if type(module).__name__.startswith("Gemma4") and hasattr(module, "q_norm"):  # unscaled scores too
            module.q_norm.weight /= 2
    head = model.get_output_embeddings().weight
    head.copy_(torch.randn_like(head) * LOGIT_GAIN / head.shape[1] ** 0.5)
    # Small rows never win, which keeps placeholders and broken UTF-8 out of greedy replies.
    added = set(tokenizer.added_tokens_decoder)
    for index, text in enumerate(tokenizer.batch_decode([[index] for index in range(len(head))])):
        if index not in stop_ids and (index in added or not (text.isascii() and text.isprintable())):
            head[index] *= 0.1
