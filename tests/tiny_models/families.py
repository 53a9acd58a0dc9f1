"""Each family's configuration and processor, at the smallest size that keeps what is peculiar to it."""

from functools import partial
from pathlib import Path

import torch
import transformers as hf

from tests.tiny_models import generation, templates, vocabularies
from tests.tiny_models.weights import randomize

WIDTH = 64
SIDE = 32
PATCH = 8
PATCHES = (SIDE // PATCH) ** 2
SQUARE = {"height": SIDE, "width": SIDE}
GRIDS = [[SIDE, 2 * SIDE], [2 * SIDE, SIDE], [2 * SIDE, 2 * SIDE], [3 * SIDE, SIDE], [SIDE, 3 * SIDE]]
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TOWER = {**LAYERS, "image_size": SIDE, "patch_size": PATCH}
SIGLIP = {**TOWER, "model_type": "siglip_vision_model", "vision_use_head": False}
WINDOW = 24


def _decoder(model_type, tokenizer, **changes):
    return {
        "model_type": model_type,
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 4096,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
        "tie_word_embeddings": False,
        **changes,
    }


def _clip_llava(config_class, processor_class, image_processor_class, decoder, template, **tiling):
    tokenizer = vocabularies.llama(image_token="<image>")
    processor = processor_class(
        image_processor_class(size={"shortest_edge": SIDE}, crop_size=SQUARE, **tiling),
        tokenizer,
        patch_size=PATCH,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template,
    )
    config = config_class(
        vision_config={**TOWER, "model_type": "clip_vision_model"},
        text_config=_decoder(decoder, tokenizer),
        image_token_index=tokenizer.image_token_id,
        image_seq_length=PATCHES,
        **tiling,
    )
    return config, processor


def _llava(template):
    return _clip_llava(hf.LlavaConfig, hf.LlavaProcessor, hf.CLIPImageProcessor, "llama", template)


def _llava_next(decoder, template):
    classes = hf.LlavaNextConfig, hf.LlavaNextProcessor, hf.LlavaNextImageProcessor
    return _clip_llava(*classes, decoder, template, image_grid_pinpoints=GRIDS)


def _llava_onevision():
    tokenizer = vocabularies.qwen(image_token="<image>", video_token="<video>")
    grids = [[SIDE, SIDE], *GRIDS]
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=SQUARE, image_grid_pinpoints=grids),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=PATCHES,
        vision_feature_select_strategy="full",
        chat_template=templates.LLAVA_ONEVISION,
    )
    config = hf.LlavaOnevisionConfig(
        vision_config={**SIGLIP},
        text_config=_decoder("qwen2", tokenizer),
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        image_grid_pinpoints=grids,
    )
    return config, processor


def _qwen(config_class, processor_class, video_class, template, vision, rope, **text):
    markers = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    }
    tokenizer = vocabularies.qwen(markers.values())
    tokenizer.add_tokens(["<think>", "</think>"])
    images = hf.Qwen2VLImageProcessor(size={"shortest_edge": SIDE**2, "longest_edge": 96**2}, patch_size=PATCH)
    tower = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": WIDTH}
    rope = {"rope_type": "default", "rope_theta": 1000.0, **rope}
    config = config_class(
        vision_config={**tower, "patch_size": PATCH, **vision},
        text_config=_decoder(f"{config_class.model_type}_text", tokenizer, rope_parameters=rope, **text),
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in markers.items()},
    )
    return config, processor_class(images, tokenizer, video_class(), chat_template=template)


def _qwen2_5_vl():
    classes = hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor
    vision = {"window_size": SIDE, "fullatt_block_indexes": [1]}
    return _qwen(*classes, templates.QWEN2_5_VL, vision, {"mrope_section": [2, 3, 3]})


def _qwen3_vl():
    classes = hf.Qwen3VLConfig, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor
    vision = {"depth": 3, "num_position_embeddings": 64, "deepstack_visual_indexes": [0, 1]}
    rope = {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    return _qwen(*classes, templates.QWEN3_VL, vision, rope, num_hidden_layers=3)


def _qwen3_5():
    return _qwen(
        hf.Qwen3_5Config,
        hf.Qwen3VLProcessor,
        hf.Qwen3VLVideoProcessor,
        templates.QWEN3_5,
        {"num_position_embeddings": 64},
        {"mrope_section": [2, 1, 1], "mrope_interleaved": True, "partial_rotary_factor": 0.5},
        num_hidden_layers=4,
        layer_types=["linear_attention", "full_attention"] * 2,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
    )


def _internvl():
    tokenizer = vocabularies.qwen(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<IMG_CONTEXT>", video_token="<video>"
    )
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size=SQUARE, max_patches=6),
        tokenizer,
        hf.InternVLVideoProcessor(),
        image_seq_length=PATCHES // 4,
        chat_template=templates.INTERNVL,
    )
    config = hf.InternVLConfig(
        vision_config={**TOWER},
        text_config=_decoder("qwen2", tokenizer),
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=PATCHES // 4,
        tie_word_embeddings=False,
    )
    return config, processor


def _gemma3():
    tokenizer = vocabularies.gemma(
        ["<start_of_turn>", "<end_of_turn>"],
        boi_token="<start_of_image>",
        eoi_token="<end_of_image>",
        image_token="<image_soft_token>",
    )
    images = hf.Gemma3ImageProcessor(size=SQUARE)
    config = hf.Gemma3Config(
        vision_config={**SIGLIP, "patch_size": PATCH // 2},
        text_config=_decoder(
            "gemma3_text",
            tokenizer,
            num_hidden_layers=3,
            layer_types=["sliding_attention", "full_attention", "sliding_attention"],
            sliding_window=WINDOW,
            query_pre_attn_scalar=8,
            eos_token_id=tokenizer.convert_tokens_to_ids(["<eos>", "<end_of_turn>"]),
        ),
        mm_tokens_per_image=PATCHES,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    return config, hf.Gemma3Processor(images, tokenizer, chat_template=templates.GEMMA3, image_seq_length=PATCHES)


def _gemma4():
    """Joins what the real sizes share out: per-layer inputs and shared keys, and two-way attention in an image."""
    tokenizer = vocabularies.gemma(
        ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|video|>"],
        adds_start=False,
        boi_token="<|image>",
        eoi_token="<image|>",
        image_token="<|image|>",
        boa_token="<|audio>",
        eoa_token="<audio|>",
        audio_token="<|audio|>",
    )
    patching = {"patch_size": 4, "pooling_kernel_size": 2}
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(),
        hf.Gemma4ImageProcessor(max_soft_tokens=70, **patching),  # the fewest that it accepts
        tokenizer,
        hf.Gemma4VideoProcessor(),
        chat_template=templates.GEMMA4,
        image_seq_length=70,
    )
    config = hf.Gemma4Config(
        vision_config={**LAYERS, **patching, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 160},
        text_config=_decoder(
            "gemma4_text",
            tokenizer,
            num_hidden_layers=4,
            layer_types=["sliding_attention", "full_attention"] * 2,
            num_kv_shared_layers=2,
            sliding_window=WINDOW,
            global_head_dim=32,
            use_bidirectional_attention="vision",
            vocab_size_per_layer_input=len(tokenizer),
            hidden_size_per_layer_input=8,
            final_logit_softcapping=30.0,
            eos_token_id=tokenizer.convert_tokens_to_ids(["<eos>", "<turn|>"]),
        ),
        **{
            f"{name}_token_id": getattr(tokenizer, f"{name}_token_id")
            for name in ("boi", "eoi", "image", "boa", "audio")
        },
        eoa_token_index=tokenizer.eoa_token_id,
        video_token_id=processor.video_token_id,
        tie_word_embeddings=False,
    )
    return config, processor


def _tiled(config_class, image_processor_class, tokenizer, patch=PATCH):
    config = config_class(
        vision_config={**TOWER, "patch_size": patch},
        scale_factor=2 * PATCH // patch,
        text_config=_decoder("llama", tokenizer),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, image_processor_class(size={"longest_edge": 2 * SIDE}, max_image_size={"longest_edge": SIDE})


def _idefics3():
    tokenizer = vocabularies.idefics("<|begin_of_text|>", "<|reserved_special_token_0|>", adds_start=True)
    config, images = _tiled(hf.Idefics3Config, hf.Idefics3ImageProcessor, tokenizer)
    return config, hf.Idefics3Processor(images, tokenizer, image_seq_len=PATCHES // 4, chat_template=templates.IDEFICS3)


def _smolvlm():
    tokenizer = vocabularies.idefics("<|im_start|>", "<|im_end|>", adds_start=False)
    # Transformers 5.20 needs the number of image tokens to be a multiple of the patch size.
    config, images = _tiled(hf.SmolVLMConfig, hf.SmolVLMImageProcessor, tokenizer, patch=PATCHES // 4)
    return config, hf.SmolVLMProcessor(
        images, tokenizer, hf.SmolVLMVideoProcessor(), image_seq_len=PATCHES // 4, chat_template=templates.SMOLVLM
    )


def _paligemma(decoder, **text):
    images = hf.SiglipImageProcessor(size=SQUARE)
    images.image_seq_length = PATCHES
    processor = hf.PaliGemmaProcessor(images, vocabularies.gemma())
    config = hf.PaliGemmaConfig(
        vision_config={**SIGLIP},
        text_config=_decoder(decoder, processor.tokenizer, **text),
        image_token_index=processor.image_token_id,
        vocab_size=len(processor.tokenizer),
        projection_dim=WIDTH,
        hidden_size=WIDTH,
        tie_word_embeddings=False,
    )
    return config, processor


def _instructblip(make_tokenizer, make_text_config):
    tokenizer, queries = make_tokenizer(), 8
    processor = hf.InstructBlipProcessor(hf.BlipImageProcessor(size=SQUARE), tokenizer, vocabularies.bert(), queries)
    config = hf.InstructBlipConfig(
        vision_config={**TOWER},
        qformer_config={**LAYERS, "vocab_size": len(processor.qformer_tokenizer), "cross_attention_frequency": 1},
        text_config=make_text_config(tokenizer),
        num_query_tokens=queries,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    return config, processor


def _flan_t5(tokenizer):
    return hf.T5Config(
        vocab_size=len(tokenizer),
        d_model=WIDTH,
        d_kv=16,
        d_ff=2 * WIDTH,
        num_layers=2,
        num_heads=4,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=False,
    )


_RECIPES = {
    "llava": partial(_llava, templates.LLAVA),
    "llava-text-first": partial(_llava, templates.LLAVA_TEXT_FIRST),
    "llava-next": partial(_llava_next, "mistral", templates.LLAVA_NEXT),
    "llava-next-vicuna": partial(_llava_next, "llama", templates.LLAVA),
    "llava-onevision": _llava_onevision,
    "qwen2.5-vl": _qwen2_5_vl,
    "qwen3-vl": _qwen3_vl,
    "qwen3.5": _qwen3_5,
    "internvl": _internvl,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "idefics3": _idefics3,
    "smolvlm": _smolvlm,
    "paligemma": partial(_paligemma, "gemma"),
    # As in the real one, the sliding window is wider than any prompt.
    "paligemma2": partial(_paligemma, "gemma2", num_hidden_layers=3, query_pre_attn_scalar=8),
    "instructblip": partial(_instructblip, vocabularies.instructblip_vicuna, partial(_decoder, "llama")),
    "instructblip-t5": partial(_instructblip, vocabularies.t5, _flan_t5),
}
FAMILIES = tuple(_RECIPES)


def build(family, folder):
    """Saves the family's model and processor in `folder`, the same every time, and returns that folder."""
    config, processor = _RECIPES[family]()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = hf.AutoModelForImageTextToText.from_config(config)
        torch.manual_seed(0)
        randomize(model, processor)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    generation.write_defaults(family, Path(folder), processor.tokenizer)
    return Path(folder)
