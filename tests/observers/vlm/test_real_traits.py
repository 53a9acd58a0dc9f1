"""Each family as its published checkpoints have it. docs/reference/families.md has the sources of the values.

Opening a model loads no weights, so a tiny one's folder can be given the real image settings and dtype.
"""

import json
import logging
from dataclasses import dataclass, field

import pytest
import torch

from tests.tiny_models import build, picture
from tests.tiny_models.generation import update_json
from vlmbias.observers.base import Question
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions


@dataclass
class Traits:
    prompt: str  # for the question "Why?"
    start: str  # the first tokens that the model reads, with one for all of the image's
    ends: set[str]
    image_token: str
    image_tokens: int  # for 224 px
    cuda_dtype: str
    config: dict
    images: dict  # preprocessor_config.json
    processor: dict = field(default_factory=dict)


def square(side):
    return {"height": side, "width": side}


def saved_in(whole, text=None):
    return {"torch_dtype": whole, "text_config": {"torch_dtype": text}}


CLIP_336 = {"size": {"shortest_edge": 336}, "crop_size": square(336)}
NEXT_IMAGES = CLIP_336 | {"image_grid_pinpoints": [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]}
ONEVISION_GRIDS = [[384 * rows, 384 * columns] for rows in range(1, 7) for columns in range(1, 7)]
QWEN_TURN = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>Why?<|im_end|>\n<|im_start|>assistant\n"
NEXT_TOKENS = 24 * 24 + 24 * 25  # the whole image, then one tile's worth of rows, each with a line break

VICUNA = {"prompt": "USER: <image>\nWhy? ASSISTANT:", "start": "<s> USER:", "ends": {"</s>"}, "image_token": "<image>"}
PALIGEMMA = {
    "prompt": "Why?",
    "start": "<image><bos>Why?\n",
    "ends": {"<eos>"},
    "image_token": "<image>",
    "image_tokens": 16 * 16,
    "cuda_dtype": "bfloat16",
    "images": {"size": square(224), "image_seq_length": 256},
}
INSTRUCTBLIP = {
    "prompt": "Why?",
    "image_token": "<image>",
    "image_tokens": 32,
    "cuda_dtype": "bfloat16",
    "images": {"size": square(224)},
    "processor": {"num_query_tokens": 32},
}
TRAITS = {
    "llava": Traits(
        **VICUNA,
        image_tokens=24 * 24,
        cuda_dtype="float16",
        config=saved_in("float16", "float16"),
        images=CLIP_336,
        processor={"patch_size": 14},
    ),
    "llava-next": Traits(
        prompt="[INST] <image>\nWhy? [/INST]",
        start="<s> [INST]",
        ends={"</s>"},
        image_token="<image>",
        image_tokens=NEXT_TOKENS,
        cuda_dtype="float16",
        config=saved_in("float16", "bfloat16"),
        images=NEXT_IMAGES,
        processor={"patch_size": 14},
    ),
    "llava-next-vicuna": Traits(
        **VICUNA,
        image_tokens=NEXT_TOKENS,
        cuda_dtype="float16",
        config=saved_in("float16", "float16"),
        images=NEXT_IMAGES,
        processor={"patch_size": 14},
    ),
    "llava-onevision": Traits(
        prompt="<|im_start|>user <image>\nWhy?<|im_end|><|im_start|>assistant\n",
        start="<|im_start|>user <image>",
        ends={"<|im_end|>"},
        image_token="<image>",
        image_tokens=27 * 27 + 27 * 28,
        cuda_dtype="float16",
        config=saved_in("float16", "bfloat16"),
        images={"size": square(384), "image_grid_pinpoints": ONEVISION_GRIDS},
        processor={"num_image_tokens": 729},
    ),
    "qwen2.5-vl": Traits(
        prompt="<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n" + QWEN_TURN,
        start="<|im_start|>system",
        ends={"<|im_end|>", "<|endoftext|>"},
        image_token="<|image_pad|>",
        image_tokens=(224 // 28) ** 2,
        cuda_dtype="bfloat16",
        config=saved_in("bfloat16"),
        images={"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2},
    ),
    "qwen3-vl": Traits(
        prompt=QWEN_TURN,
        start="<|im_start|>user",
        ends={"<|im_end|>", "<|endoftext|>"},
        image_token="<|image_pad|>",
        image_tokens=(256 // 32) ** 2,  # enlarged to its least area
        cuda_dtype="bfloat16",
        config={"text_config": {"dtype": "bfloat16"}},
        images={
            "image_processor_type": "Qwen2VLImageProcessorFast",
            "size": {"shortest_edge": 65536, "longest_edge": 16777216},
            "patch_size": 16,
            "merge_size": 2,
        },
    ),
    "internvl": Traits(
        prompt="<|im_start|>user\n<IMG_CONTEXT>\nWhy?<|im_end|>\n<|im_start|>assistant\n",
        start="<|im_start|>user\n<img><IMG_CONTEXT></img>\n",
        ends={"<|im_end|>"},
        image_token="<IMG_CONTEXT>",
        image_tokens=(448 // 28) ** 2,
        cuda_dtype="bfloat16",
        config=saved_in("bfloat16", "bfloat16"),
        images={
            "image_processor_type": "GotOcr2ImageProcessorFast",
            "size": square(448),
            "crop_to_patches": False,
            "max_patches": 12,
        },
        processor={"image_seq_length": 256},
    ),
    "gemma3": Traits(
        prompt="<bos><start_of_turn>user\n<start_of_image>Why?<end_of_turn>\n<start_of_turn>model\n",
        start="<bos><start_of_turn>user\n\n\n<start_of_image><image_soft_token><end_of_image>\n\n",
        ends={"<eos>", "<end_of_turn>"},
        image_token="<image_soft_token>",
        image_tokens=256,
        cuda_dtype="bfloat16",
        config=saved_in("bfloat16"),
        images={"size": square(896)},
        processor={"image_seq_length": 256},
    ),
    "paligemma": Traits(**PALIGEMMA, config=saved_in("float32", "float32")),
    "paligemma2": Traits(**PALIGEMMA, config=saved_in("bfloat16", "bfloat16")),
    "instructblip": Traits(**INSTRUCTBLIP, start="<image></s> Why?", ends={"</s>", "<s>"}, config=saved_in("float32")),
    "instructblip-t5": Traits(**INSTRUCTBLIP, start="<image> Why?</s>", ends={"</s>"}, config=saved_in("float32")),
}


@pytest.fixture(scope="module", params=TRAITS)
def published(request, tmp_path_factory):
    """The family's traits, and a folder that states them in the files where its checkpoints do."""
    traits, folder = TRAITS[request.param], build(request.param, tmp_path_factory.mktemp("model"))
    config, processor = (json.loads((folder / f"{name}.json").read_text()) for name in ("config", "processor_config"))
    for part in (config, config["text_config"]):
        part.pop("dtype", None)
    kind = {"image_processor_type": processor.pop("image_processor")["image_processor_type"]}
    files = {
        "config": config,
        "processor_config": processor | traits.processor,
        "preprocessor_config": kind | traits.images,
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    update_json(folder / "config.json", traits.config)
    return traits, str(folder)


@pytest.mark.parametrize("tiling", [False, True])
def test_what_the_model_reads_for_a_stimulus(published, tiling, caplog, monkeypatch):
    traits, folder = published
    observer = open_observer(folder, ModelOptions(device="cpu", tiling=tiling))
    assert observer.render(Question("Why?")) == traits.prompt

    chat, image = observer.chat, picture(0, (224, 224))
    prompt = chat.prompt(Question("Why?").conversation)
    options = {"add_special_tokens": chat.adds_special_tokens(prompt), **chat.image_options(image)}
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.clear()
    (ids,) = chat.processor(text=[prompt], images=[image], **options)["input_ids"]
    assert not caplog.text, "this would be printed for every batch"
    tokens = chat.tokenizer.convert_ids_to_tokens(list(ids))
    assert tokens.count(traits.image_token) == traits.image_tokens
    text = "".join(tokens).replace(traits.image_token * traits.image_tokens, traits.image_token)
    assert text.translate(str.maketrans("▁ĠĊ", "  \n")).startswith(traits.start)


def test_where_a_reply_and_a_label_end(published):
    traits, folder = published
    chat = open_observer(folder, ModelOptions(device="cpu")).chat
    assert set(chat.tokenizer.convert_ids_to_tokens(chat.end_tokens)) == traits.ends
    car, _ = chat.label_paths(Question("Why?", "It is a", ("car", "car key")))
    assert set(chat.tokenizer.convert_ids_to_tokens([path[-1] for path in car])) > traits.ends


def test_the_dtype_on_a_gpu(published, monkeypatch):
    traits, folder = published
    monkeypatch.setattr("vlmbias.observers.vlm.observer.choose_device", lambda *_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert open_observer(folder, ModelOptions()).record.dtype == traits.cuda_dtype
