"""How a VLM's processor writes a question, and which tokens spell an answer. Shared by transformers and vLLM."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from cachetools import LRUCache
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.observers.base import Conversation, Question
from vlmbias.observers.chat_template import ChatTemplate
from vlmbias.observers.control_tokens import as_text, refuse_control_tokens
from vlmbias.parsing import is_thinking_mark
from vlmbias.storage.files import content_key

KEPT_CONVERSATIONS = 4096
"""The most that a cache holds. Under the reasoned readout, every trial has a conversation of its own."""

_LABEL_ENDS = (".", ",", "\n")
# A processor's switch for tiling, and the setting that gives the size of one tile.
_TILING_SWITCHES = {"do_image_splitting": "max_image_size", "crop_to_patches": "size"}


class ChatFormat:
    """A conversation as the model reads it: any earlier turns, the stimulus, the question, and the reply's start."""

    def __init__(
        self, processor: Any, *, tiling: bool = False, is_encoder_decoder: bool = False, end_tokens: Sequence[int] = ()
    ) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        ends = {*end_tokens, self.tokenizer.eos_token_id} - {None}
        self.end_tokens: list[int] = sorted(token for token in ends if 0 <= token < len(self.tokenizer))
        """The tokens that end a reply: the checkpoint's, and the tokenizer's own."""
        self.has_template = bool(getattr(processor, "chat_template", None))
        self._is_encoder_decoder = is_encoder_decoder
        self._is_paligemma = not self.has_template and "PaliGemma" in type(processor).__name__
        self._tile = None if tiling else _find_tile(processor)
        self._template = ChatTemplate(processor)
        self._prompts = LRUCache[Conversation, str](KEPT_CONVERSATIONS)
        self._letters: dict[str, list[int]] = {}
        self._paths: dict[Question, list[list[tuple[int, ...]]]] = {}

    @property
    def preprocessing(self) -> dict[str, Any]:
        """For the run's record. The revision pins the processor's other settings."""
        tiling = f"off up to {self._tile[1]} px" if self._tile else "the processor's default"
        template = getattr(self.processor, "chat_template", None)
        return {"tiling": tiling, "chat_template": content_key(template)[:12] if template else None}

    def image_options(self, image: Image) -> dict[str, bool]:
        """The processor's arguments for this image: no tiling, if it fits one tile."""
        return {self._tile[0]: False} if self._tile and max(image.size) <= self._tile[1] else {}

    def prompt(self, conversation: Conversation) -> str:
        """What the processor is given: everything up to where the reply begins."""
        if not self.has_template:
            if len(conversation) > 1:
                raise InputError(
                    "This model has no chat template, and reads one image and one question. So it takes no system "
                    "prompt, --shots or --readout reasoned."
                )
            # PaliGemma's processor would put the image there too, but with a warning for every batch.
            return (self.processor.image_token if self._is_paligemma else "") + conversation[0].text
        if conversation not in self._prompts:
            turns = (
                replace(turn, text=as_text(turn.text, self._reserved)) if turn.role == "assistant" else turn
                for turn in conversation
            )
            self._prompts[conversation] = self._template.write(tuple(turns))
        return self._prompts[conversation]

    def adds_special_tokens(self, prompt: str) -> bool:
        """Whether the tokenizer may add its start token, which some templates have written already."""
        start = self.tokenizer.bos_token
        return not (self.has_template and start and prompt.startswith(start))

    def render(self, question: Question) -> str:
        for text in (*(turn.text for turn in question.conversation), question.opening, *question.choices):
            refuse_control_tokens(text, self._reserved)
        prompt = self.prompt(question.conversation)
        return (prompt if self.has_template else question.text) + self._opening(question)

    def opening_tokens(self, question: Question) -> tuple[int, ...]:
        """The tokens of the filled-in reply, which follow those of `prompt`."""
        return self._tokens_after(self._context(question), self._opening(question))

    def reply_text(self, question: Question, tokens: Sequence[int]) -> str:
        """The text of the tokens that follow the opening."""
        # Decoded together with it, since some tokenizers drop the space before a first word.
        opening = list(self.opening_tokens(question))
        before, both = (decode_reply(self.tokenizer, t) for t in (opening, [*opening, *tokens]))
        return both.removeprefix(before)

    def letter_tokens(self, letter: str) -> list[int]:
        """The single tokens that spell a letter, with or without a space before it."""
        if letter in self._letters:
            return self._letters[letter]
        spellings = {
            self._vocabulary.get(letter),
            *(ids[0] for text in (letter, f" {letter}") if len(ids := self._tokens_after("Answer:", text)) == 1),
        } - {self.tokenizer.unk_token_id}
        if not (tokens := sorted(token for token in spellings if token is not None)):
            raise InputError(f"This model has no token for the letter {letter}. Use --readout label.")
        return self._letters.setdefault(letter, tokens)

    def label_paths(self, question: Question) -> list[list[tuple[int, ...]]]:
        """For each label, the token sequences after the opening whose probabilities add up to its own.

        That is one sequence, unless the label starts another ("car", "car wheel"): then it has to end as well.
        """
        if question not in self._paths:
            context = self._context(question) + self._opening(question)
            space = " " if question.opening and not context[-1].isspace() else self._space_after(context)
            paths = [self._tokens_after(context, space + label) for label in question.choices]
            self._check_distinct(question.choices, paths)
            starts = _starts(paths)
            taken = starts | set(paths)
            self._paths[question] = [
                [longer for end in self._label_ends if (longer := (*path, end)) not in taken]
                if path in starts
                else [path]
                for path in paths
            ]
        return self._paths[question]

    def further_label_ends(self, labels: Sequence[str]) -> list[str]:
        """The end tokens that count in these labels' scores, beside the one that the tokenizer keeps for that alone."""
        spellings = ([self._tokens_after(lead, space + x) for x in labels] for lead, space in (("a", " "), ("\n", "")))
        if all(_starts(paths).isdisjoint(paths) for paths in spellings):
            return []
        usual = {self.tokenizer.eos_token_id} - {self.tokenizer.unk_token_id}
        return self.tokenizer.convert_ids_to_tokens([token for token in self.end_tokens if token not in usual])

    def _context(self, question: Question) -> str:
        """The text that the reply's first token follows."""
        if self._is_encoder_decoder:
            return ""
        # PaliGemma's processor ends the prompt with a line break.
        return self.prompt(question.conversation) + ("\n" if self._is_paligemma else "")

    def _opening(self, question: Question) -> str:
        opening = question.opening
        return self._space_after(self._context(question)) + opening if opening[:1].isalnum() else opening

    def _space_after(self, context: str) -> str:
        """A word after `Assistant:` takes a space, and one after a line break or a control token does not."""
        return "" if not context or context[-1].isspace() or context.endswith(self._reserved) else " "

    def _tokens_after(self, context: str, text: str) -> tuple[int, ...]:
        """Tokenize in context, since many tokenizers spell the start of a text differently."""
        if not text:
            return ()
        for lead in (context[-40:], "a", ""):
            before, both = (self.tokenizer.encode(t, add_special_tokens=False) for t in (lead, lead + text))
            if both[: len(before)] == before and len(both) > len(before):
                return tuple(both[len(before) :])
        return ()

    def _check_distinct(self, labels: Sequence[str], paths: Sequence[tuple[int, ...]]) -> None:
        seen: dict[tuple[int, ...], str] = {}
        for label, path in zip(labels, paths, strict=True):
            if not path or self.tokenizer.unk_token_id in path:
                raise InputError(f"This model's tokenizer cannot spell the label {label!r}.")
            if seen.setdefault(path, label) != label:
                raise InputError(f"This model's tokenizer cannot tell the labels {seen[path]!r} and {label!r} apart.")

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @cached_property
    def _label_ends(self) -> list[int]:
        marks = (self._tokens_after("a", mark) for mark in _LABEL_ENDS)
        spelled = {ids[0] for ids in marks if len(ids) == 1} - {self.tokenizer.unk_token_id}
        # InstructBLIP's Vicuna ends a reply with the token that also stands for the unknown.
        return sorted({*spelled, *self.end_tokens})

    @cached_property
    def _reserved(self) -> tuple[str, ...]:
        """Texts that the tokenizer or the processor would turn into control tokens."""
        added = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        media = [getattr(self.processor, f"{kind}_token", None) for kind in ("image", "video", "audio", "boi")]
        return tuple({str(token) for token in (*self.tokenizer.all_special_tokens, *added, *media) if token})


def decode_reply(tokenizer: Any, tokens: Sequence[int]) -> str:
    """The text without control tokens, but for those around reasoning, which must not pass for the answer."""
    text, start = "", 0
    for place, piece in enumerate(tokenizer.convert_ids_to_tokens(list(tokens))):
        if is_thinking_mark(piece or ""):
            text += tokenizer.decode(list(tokens[start:place]), skip_special_tokens=True) + piece
            start = place + 1
    return text + tokenizer.decode(list(tokens[start:]), skip_special_tokens=True)


def _starts(paths: Sequence[tuple[int, ...]]) -> set[tuple[int, ...]]:
    return {path[:length] for path in paths for length in range(1, len(path))}


def _find_tile(processor: Any) -> tuple[str, int] | None:
    """The processor's switch for tiling, and the longest side that fits one tile."""
    settings = getattr(processor, "image_processor", None)
    for switch, size_name in _TILING_SWITCHES.items():
        size = getattr(settings, size_name, None)
        if hasattr(settings, switch) and size and (side := size.get("longest_edge") or size.get("height")):
            return switch, side
    return None
