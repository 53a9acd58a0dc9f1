"""Small tokenizers in each family's style.

Capital letters are single tokens with and without a space. So are half of the 16 labels; the others take several,
and bicycle/bird and boat/bottle share their first.
"""

import string

import transformers
from tokenizers import pre_tokenizers, processors

WHOLE_LABELS = "bear car cat chair clock dog oven truck"
LABEL_PARTS = "air plane bi cycle bo tt key board ele phant kn"
COMMON = (
    "the a an of in is and with from this that which what image option best describes answer letter given choices "
    "directly object shape texture identify describe short response your keep user assistant system model you helpful"
)
WORDS = [form for word in f"{WHOLE_LABELS} {LABEL_PARTS} {COMMON}".split() for form in (word, word.capitalize())]


def _merged(alphabet, space):
    """A BPE vocabulary and merges that grow each word from its left end."""
    merges = {}
    for piece in [space + word for word in [*string.ascii_uppercase, *WORDS]] + WORDS:
        for end in range(1, len(piece)):
            merges[piece[:end], piece[end]] = None
    tokens = [*alphabet, *(left + right for left, right in merges)]
    return {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": list(merges)}


def _finished(tokenizer, specials, named, adds_start):
    tokenizer.add_tokens([*specials, *named.values()], special_tokens=True)
    if adds_start:
        start = tokenizer.bos_token
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{start} $A", pair=f"{start} $A {start}:1 $B:1", special_tokens=[(start, tokenizer.bos_token_id)]
        )
    return tokenizer


def _with_byte_fallback(first):
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    return _merged([*first, *fallback, "▁", *string.ascii_letters, *string.digits, *string.punctuation], "▁")


def llama(**named):
    """SentencePiece-like, with a dummy prefix and a start token."""
    pieces = _with_byte_fallback(["<unk>", "<s>", "</s>"])
    tokenizer = transformers.LlamaTokenizer(**pieces, pad_token="<pad>", extra_special_tokens=named)
    return _finished(tokenizer, [], named, adds_start=True)


def instructblip_vicuna():
    """Llama's, but `</s>` also starts a text and stands for the unknown."""
    pieces = _with_byte_fallback(["<unk>", "<s>", "</s>"])
    tokenizer = transformers.LlamaTokenizer(**pieces, bos_token="</s>", unk_token="</s>", pad_token="[PAD]")
    return _finished(tokenizer, ["<unk>", "<s>"], {}, adds_start=True)


def gemma(specials=(), adds_start=True, **named):
    """SentencePiece-like, without a dummy prefix. Two line breaks are one token."""
    pieces = _with_byte_fallback(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\n", "\n\n"])
    pieces["merges"].append(("\n", "\n"))
    return _finished(transformers.GemmaTokenizer(**pieces, extra_special_tokens=named), specials, named, adds_start)


def _byte_level():
    pieces = _merged([*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"], "Ġ")
    pieces["merges"].append(("Ċ", "Ċ"))
    return pieces


def qwen(specials=(), **named):
    """Byte-level, with no start token."""
    tokenizer = transformers.Qwen2Tokenizer(
        **_byte_level(), unk_token=None, eos_token="<|im_end|>", extra_special_tokens=named
    )
    return _finished(tokenizer, ["<|im_start|>", *specials], named, adds_start=False)


def idefics(start, pad, adds_start):
    """Byte-level, with the markers of Idefics3's tiles."""
    tokenizer = transformers.GPT2Tokenizer(
        **_byte_level(), unk_token=None, bos_token=start, eos_token="<end_of_utterance>", pad_token=pad
    )
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    return _finished(tokenizer, ["<image>", "<fake_token_around_image>", "<global-img>", *tiles], {}, adds_start)


def t5():
    """Unigram, with an end token. As in the real one, line breaks vanish and a strange character is <unk>."""
    words = [space + word for word in [*string.ascii_uppercase, *WORDS] for space in ("▁", "")]
    pieces = dict.fromkeys(["▁", *string.ascii_letters, *string.digits, *string.punctuation, *words], -5.0)
    return transformers.T5Tokenizer(vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces.items()], extra_ids=0)


def bert():
    """WordPiece, for InstructBLIP's Q-Former."""
    characters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *string.punctuation]
    tokens += [f"##{character}" for character in characters] + [word.lower() for word in WORDS]
    return transformers.BertTokenizer(vocab={token: index for index, token in enumerate(dict.fromkeys(tokens))})
