"""Chat templates that render each family's format."""

import json


def _say(text):
    return "{{ " + json.dumps(text) + " }}"


def _content(image, *, order="given", text="part.text"):
    """One message's parts. LLaVA's templates ignore the order in which the parts were given."""
    show_image = "{% if part.type == 'image' %}" + _say(image) + "{% endif %}"
    show_text = "{% if part.type == 'text' %}{{ " + text + " }}{% endif %}"
    passes = {"given": [show_image + show_text], "image": [show_image, show_text], "text": [show_text, show_image]}
    parts = "{% set parts = [{'type': 'text', 'text': m.content}] if m.content is string else m.content %}"
    return parts + "".join("{% for part in parts %}" + body + "{% endfor %}" for body in passes[order])


def _chat(content, *, system, user, assistant, reply, start=""):
    """Each role is the text that stands round its content, which is marked by `{}`."""
    turns = ""
    for role, frame in {"system": system, "user": user, "assistant": assistant}.items():
        before, after = frame.split("{}")
        turns += "{% if m.role == '" + role + "' %}" + _say(before) + content + _say(after) + "{% endif %}"
    return (
        start + "{% for m in messages %}" + turns + "{% endfor %}{% if add_generation_prompt %}" + reply + "{% endif %}"
    )


def _chatml(content, *, gap="\n", end="\n", start="", thinking=""):
    roles = {role: f"<|im_start|>{role}{gap}{{}}<|im_end|>{end}" for role in ("system", "user", "assistant")}
    return _chat(content, **roles, start=start, reply=_say("<|im_start|>assistant\n") + thinking)


def _vicuna(content):
    return _chat(content, system="{} ", user="USER: {} ", assistant="ASSISTANT: {} ", reply=_say("ASSISTANT:"))


def _idefics(start):
    gap = "{{ '' if m.content is not string and m.content[0].type == 'image' else ' ' }}"
    roles = {role: f"{role.capitalize()}:{{}}<end_of_utterance>\n" for role in ("system", "user", "assistant")}
    return _chat(gap + _content("<image>"), **roles, start=_say(start), reply=_say("Assistant:"))


_QWEN_CONTENT = _content("<|vision_start|><|image_pad|><|vision_end|>")

LLAVA = _vicuna(_content("<image>\n", order="image"))
LLAVA_TEXT_FIRST = _vicuna(_content("\n<image>", order="text"))
LLAVA_NEXT = _chat(
    _content("<image>\n", order="image"),
    system="<<SYS>>\n{}\n<</SYS>>\n\n",
    user="[INST] {} [/INST]",
    assistant=" {}</s> ",
    reply="",
)
LLAVA_ONEVISION = _chatml(_content("<image>", order="image", text="'\\n' + part.text"), gap=" ", end="")
QWEN2_5_VL = _chatml(
    _QWEN_CONTENT,
    start="{% if messages[0].role != 'system' %}"
    + _say("<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n")
    + "{% endif %}",
)
QWEN3_VL = _chatml(_QWEN_CONTENT)
QWEN3_5 = _chatml(
    _QWEN_CONTENT,
    thinking=_say("<think>\n") + "{% if enable_thinking is false %}" + _say("\n</think>\n\n") + "{% endif %}",
)
INTERNVL = _chatml(_content("<IMG_CONTEXT>\n"))
# Gemma 3 has no system turn: that text opens the first user turn.
GEMMA3 = _chat(
    "{% if m.role == 'user' and not (loop.index0 == 1 and messages[0].role == 'system') %}"
    + _say("<start_of_turn>user\n")
    + "{% endif %}"
    + _content("<start_of_image>", text="part.text | trim"),
    start="{{ bos_token }}",
    system="<start_of_turn>user\n{}\n\n",
    user="{}<end_of_turn>\n",
    assistant="<start_of_turn>model\n{}<end_of_turn>\n",
    reply=_say("<start_of_turn>model\n"),
)
GEMMA4 = _chat(
    _content("<|image|>", text="part.text | trim"),
    start="{{ bos_token }}",
    system="<|turn>system\n{}<turn|>\n",
    user="<|turn>user\n{}<turn|>\n",
    assistant="<|turn>model\n{}<turn|>\n",
    reply=_say("<|turn>model\n")
    + "{% if not enable_thinking %}"
    + _say("<|channel>thought\n<channel|>")
    + "{% endif %}",
)
IDEFICS3 = _idefics("<|begin_of_text|>")
SMOLVLM = _idefics("<|im_start|>")
