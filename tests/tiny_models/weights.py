"""Random weights under which a wrong image or a wrong position changes the answer.

With the library's own initialisation attention is nearly uniform and every output nearly the same.
"""

import torch

from tests.tiny_models.plain_use import picture, reference

QUERY_GAIN = 2.0
ATTENTION_GAIN = 3.0
LOGIT_GAIN = 2.0
STOP_GAIN = 1.5
STOP_LOGITS = (-8.0, 2.0)  # on average, at the first step and at later ones


def _drawn(module, path, name, parameter):
    noise = torch.randn_like(parameter)
    if isinstance(module, torch.nn.Embedding):
        return noise / float(getattr(module, "embed_scale", 1))
    if name == "query_tokens":
        return noise
    if name == "A_log":  # a slow decay, so that linear attention remembers the image
        return noise * 0.3 - 4
    decoder = "language_model" in path or "text_model" in path
    if path.endswith("q_norm"):  # it undoes the gain of q_proj; Gemma 4 leaves its attention scores unscaled
        return parameter / 2 if type(module).__name__.startswith("Gemma4") else parameter + QUERY_GAIN - 1
    if parameter.ndim == 1:
        return parameter + 0.1 * noise
    noise /= parameter[0].numel() ** 0.5
    if path.endswith(".q"):  # T5 leaves its attention scores unscaled
        return noise / 2
    if not decoder:
        return noise
    return noise * {"q_proj": QUERY_GAIN, "o_proj": ATTENTION_GAIN}.get(path.rpartition(".")[2], 1)


def _aim_stop_tokens(model, processor, stop_ids):
    """Makes replies end at different lengths, but hardly ever before their first token."""
    output, states, first, later = model.get_output_embeddings(), [], [], []
    rows = output.weight[stop_ids] * STOP_GAIN
    output.weight[stop_ids] = 0
    with output.register_forward_pre_hook(lambda _, given: states.append(given[0][0, -1])):
        for seed, text in enumerate(["Describe the image.", "Which option?\nA. cat\nB. dog", "What is this?"]):
            reference(model, processor, picture(seed), text, 5)
            first.append(states[0])
            later += states[1:]
            states.clear()
    means = torch.stack([torch.stack(first).mean(0), torch.stack(later).mean(0)], dim=1)
    output.weight[stop_ids] = rows + (torch.tensor(STOP_LOGITS) - rows @ means) @ torch.linalg.pinv(means)


@torch.no_grad()
def randomize(model, processor):
    tokenizer = processor.tokenizer
    stop_ids = torch.tensor(model.config.text_config.eos_token_id).flatten().tolist()
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.copy_(_drawn(module, path, name, parameter))
    # A head of its own: tied to random embeddings, it would make the model repeat one token.
    output = model.get_output_embeddings()
    head = output.weight = torch.nn.Parameter(torch.randn_like(output.weight) * LOGIT_GAIN / output.in_features**0.5)
    # Small rows never win, which keeps placeholders and broken UTF-8 out of greedy replies.
    added = set(tokenizer.added_tokens_decoder)
    for index, text in enumerate(tokenizer.batch_decode([[index] for index in range(len(head))])):
        if index not in stop_ids and (index in added or not (text.isascii() and text.isprintable())):
            head[index] *= 0.1
    _aim_stop_tokens(model.eval(), processor, stop_ids)
