"""The proposer of Gavrikov et al. (ICLR 2025): an LLM is told how its prompts did, and asked for more."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from string import Template
from typing import Any

from pydantic import TypeAdapter, ValidationError

from vlmbias.errors import InputError
from vlmbias.experiment import Condition
from vlmbias.observers.base import CutOff
from vlmbias.observers.chat_model import ChatModel, open_chat_model
from vlmbias.prompts import Wording
from vlmbias.steering.racing import Entry, Race
from vlmbias.steering.record import SearchedTurn, Settings
from vlmbias.steering.result import Steering
from vlmbias.steering.search.candidates import LONGEST, Form, candidate_text
from vlmbias.steering.search.replies import proposed_texts
from vlmbias.steering.search.winners import with_prompt_file
from vlmbias.steering.session import Session
from vlmbias.storage.files import seed_from, shipped, write_whole
from vlmbias.storage.toml import read_toml

log = logging.getLogger(__name__)

ROUND = 8  # candidates
_PLAIN_SYSTEM = "(none)"
_PATIENCE = 6  # replies in a row with nothing new, after which the round is run as it is
_REPLY_TOKENS = 320
_HOSTED_REPLY_TOKENS = 2048  # its reasoning counts too
_TEMPERATURE = 0.9
_LEADERS = 3
_OPENING_TURNS = 2  # the task and the neutral prompt, which are never left out

Message = dict[str, str]


def steer_by_llm(
    session: Session, llm: str | ChatModel | None, llm_base_url: str | None, device: str, turn: SearchedTurn | None
) -> Steering:
    if llm is None:
        raise InputError("--method llm needs --llm: a chat model's Hub id or folder, or openai:NAME.")
    session = session.with_settings(llm=llm if isinstance(llm, str) else llm.name, turn=turn or "user")
    experiment, key = session.experiment, session.key(llm_base_url)
    form = Form.of(experiment, session.settings.turn)
    file = f"conversations/{key}.json"
    with ExitStack() as stack:
        if isinstance(llm, str):
            llm = stack.enter_context(closing(open_chat_model(llm, llm_base_url, device=device)))
        if not llm.address:
            # Neutral is measured before the LLM is first asked, which would be too late to load a local one.
            greet = partial(llm.reply, [[{"role": "user", "content": "Hello"}]], max_tokens=1)
            stack.enter_context(experiment.beside(llm.name, greet))
        found = session.search(LlmProposer(llm, form, session.settings, experiment.folder.path / file), key, file)
    return with_prompt_file(session.prove(*found), session)


class LlmProposer:
    """The conversation is saved after every reply, and a resumed search takes the replies from there."""

    why_no_more = "the LLM stopped giving new ones that could be used. Read the conversation, or try a stronger --llm."

    def __init__(self, llm: ChatModel, form: Form, settings: Settings, file: Path) -> None:
        self._llm = llm
        self._form = form
        self._settings = settings
        self._file = file
        self._saved = _read_conversation(file)
        self._messages: list[Message] = []
        self._tried = {_identity(form.neutral)}
        self._notes: list[str] = []

    def propose(self, race: Race, budget: int) -> dict[str, Condition]:
        count = min(ROUND, budget - len(race))
        self._notes = (self._results(race) if len(race) else self._begin(race)) + self._notes
        wordings: list[Wording] = []
        fruitless = 0
        while len(wordings) < count and fruitless < _PATIENCE:
            reply = self._ask("\n".join([*self._notes, self._text("request", count=count - len(wordings))]))
            new = self._accept(proposed_texts(reply), count - len(wordings))
            wordings += new
            fruitless = 0 if new else fruitless + 1
            log.info("The LLM gave %d that can be used.", len(new))
        return self._form.conditions(wordings)

    def _begin(self, race: Race) -> list[str]:
        form, stimuli = self._form, self._form.stimuli
        kind = "template" if form.is_template else "opening" if form.has_opening else "instruction"
        kind, plain = ("system", _PLAIN_SYSTEM) if form.is_system else (kind, candidate_text(form.neutral))
        task = self._text(
            "task",
            cues=" and ".join(f"the {stimuli.phrase(cue)}" for cue in stimuli.cues),
            drop=f"{100 * self._settings.max_accuracy_drop:g}",
            format=_texts()["format"][kind],
        )
        self._messages = [
            {"role": "user", "content": task},
            {"role": "assistant", "content": f"PROMPT: {plain}"},
        ]
        neutral = race.neutral(race.samples[1])
        shares = {name: getattr(neutral, name) for name in ("bias", "hits", "accuracy")}
        figures = self._text("figures", **{k: "undefined" if v is None else f"{v:.0%}" for k, v in shares.items()})
        return [self._text("baseline", figures=figures)]

    def _results(self, race: Race) -> list[str]:
        """The last round's figures, and the leaders', whose own round may have left the context."""
        ranking = race.ranking
        lines = [self._text("results"), *(self._line(entry) for entry in ranking if entry.round == race.rounds)]
        if race.rounds > 1:
            lines += [self._text("leaders"), *map(self._line, ranking[:_LEADERS])]
        return lines

    def _line(self, entry: Entry) -> str:
        # A saved conversation is resumed only if it reads the same, so these figures don't follow the tables' format.
        hits, accuracy = (f"{100 * shift:+.0f}" for shift in (entry.standing.hits_shift, entry.standing.accuracy_shift))
        return f'"{entry.name}": {self._text("shifts", hits=hits, accuracy=accuracy, n=entry.standing.n)}'

    def _accept(self, texts: Sequence[str], room: int) -> list[Wording]:
        """Take the usable candidates, and note for the next turn what was wrong with the others."""
        wordings: list[Wording] = []
        faults = {}
        for text in texts:
            wording = self._form.wording(text)
            if reason := "is a repeat" if _identity(wording) in self._tried else self._form.fault(wording):
                faults[text[: LONGEST // 3]] = reason
            elif len(wordings) < room:
                self._tried.add(_identity(wording))
                wordings.append(wording)
        self._notes = [self._text("rejected", reason=why, prompt=text) for text, why in [*faults.items()][:_LEADERS]]
        if not wordings:
            self._notes.append(self._text("unusable"))
        return wordings

    def _ask(self, text: str) -> str:
        self._messages.append({"role": "user", "content": text})
        turn = len(self._messages)
        if len(self._saved) > turn and self._saved[:turn] == self._messages:
            self._messages.append(self._saved[turn])
            return self._saved[turn]["content"]
        allowance = min(_HOSTED_REPLY_TOKENS if self._llm.address else _REPLY_TOKENS, self._llm.context_tokens // 4)
        seed = seed_from(self._settings.seed, turn)
        shown = self._within(self._llm.context_tokens - allowance)
        (reply,) = self._llm.reply([shown], max_tokens=allowance, temperature=_TEMPERATURE, seed=seed)
        if isinstance(reply, CutOff) and not proposed_texts(reply):
            log.warning("%s used up its %d tokens before it proposed a prompt.", self._llm.name, allowance)
        self._messages.append({"role": "assistant", "content": reply})
        write_whole(self._file, json.dumps(self._messages, indent=1) + "\n")
        return reply

    def _within(self, tokens: int) -> list[Message]:
        """The conversation, less as many of its oldest exchanges as need be, and then of the last turn's lines."""
        opening, rest = self._messages[:_OPENING_TURNS], self._messages[_OPENING_TURNS:]
        while self._llm.count_tokens(opening + rest) > tokens:
            if len(rest) > 1:
                rest = rest[2:]
            elif "\n" in rest[0]["content"]:
                rest = [rest[0] | {"content": rest[0]["content"].partition("\n")[2]}]
            else:
                raise InputError(
                    f"The context of {self._settings.llm}, {self._llm.context_tokens} tokens, is too short for the "
                    "task and a reply. Choose another --llm."
                )
        return opening + rest

    def _text(self, name: str, **values: object) -> str:
        return Template(_texts()[name]).substitute(values, cue=self._form.stimuli.phrase(self._settings.toward))


def _identity(wording: Wording) -> str:
    """A change of case or punctuation is no new idea."""
    return "".join(filter(str.isalnum, candidate_text(wording).casefold()))


@cache
def _texts() -> dict[str, Any]:
    return read_toml(shipped("prompts") / "steering" / "llm.toml")


def _read_conversation(file: Path) -> list[Message]:
    if not file.is_file():
        return []
    try:
        messages = TypeAdapter(list[Message]).validate_python(json.loads(file.read_bytes()))
        return [{"role": message["role"], "content": message["content"]} for message in messages]
    except (ValidationError, ValueError, KeyError) as error:
        raise InputError(f"{file} is damaged. Delete it, and the LLM is asked afresh.") from error
