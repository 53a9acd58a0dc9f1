"""Learned interventions as users name them, and the models and prompts that they may be used with."""

import logging
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention
from vlmbias.observers.base import Observer
from vlmbias.prompts import Wording
from vlmbias.provenance import Provenance
from vlmbias.public_names import public_name, public_setting
from vlmbias.readouts import Readout
from vlmbias.records import ADAPTER_BASE
from vlmbias.storage.files import user_path

log = logging.getLogger(__name__)

_MOST_STRENGTH = 1_000


def read_interventions(
    specs: Iterable[str | Path | Intervention], *, include_learned: bool = False
) -> list[Intervention]:
    """One for each strength of each `FILE@0,0.5,1`. A file alone has the strength that was chosen for it."""
    found = [each for spec in specs for each in ([spec] if isinstance(spec, Intervention) else _read(str(spec)))]
    if include_learned and not found:
        raise InputError("--include-learned has no effect without --intervene.")
    return found


def provenances(interventions: Iterable[Intervention]) -> list[Provenance]:
    """Of those that record how they were learned."""
    return list(filter(None, map(Provenance.of, interventions)))


def learned_prompts(interventions: Iterable[Intervention]) -> list[str]:
    """Unless the user asks otherwise, an intervention is measured in the way that it was tested."""
    return list(dict.fromkeys(each.prompt for each in provenances(interventions)))


def learned_readout(interventions: Iterable[Intervention]) -> str | None:
    """The one readout that they were learned under, if they say."""
    if not (learned := provenances(interventions)):
        return None
    if len(readouts := sorted({each.readout for each in learned})) > 1:
        raise InputError(f"The interventions were learned under {' and '.join(readouts)}. Choose a --readout.")
    log.info("The readout is %s, under which it was learned on %s.", readouts[0], learned[0].observer.model)
    return readouts[0]


def _read(spec: str) -> list[Intervention]:
    """A path may hold an @ too. A long list of strengths is too long a file name for `Path.exists`."""
    file, at, levels = spec.rpartition("@")
    if not at or levels.endswith(".safetensors") or os.path.exists(user_path(spec)):  # noqa: PTH110
        return [Intervention.read(spec)]
    try:
        strengths = [float(level) for level in levels.split(",")]
    except ValueError:
        strengths = [math.nan]
    if not all(map(math.isfinite, strengths)):
        raise InputError(f"--intervene {spec!r} needs the form FILE or FILE@STRENGTH, as in FILE@0,0.5,1.")
    if max(map(abs, strengths)) > _MOST_STRENGTH:
        raise InputError(f"A strength in --intervene {spec!r} is beyond ±{_MOST_STRENGTH:,}. As learned, it is 1.")
    return list(map(Intervention.read(file).at, strengths))


def check_model(intervention: Intervention, observer: Observer, *, assume_unchanged: bool = False) -> None:
    """Refuse another model than the one that it was learned on, unless the user vouches for the weights."""
    if (learned := Provenance.of(intervention)) is None:
        log.warning("%s does not record its model or its stimuli, so neither can be checked.", intervention.name)
    elif not assume_unchanged:
        _refuse_other_model(learned, observer)
    elif not learned.is_of(public_name(observer.record.model), observer.revisions):
        log.warning(
            "The intervention was learned on %s. That these are its weights rests on --assume-unchanged.",
            learned.observer.model,
        )


def _refuse_other_model(learned: Provenance, observer: Observer) -> None:
    record, advice = observer.record, "If the weights are the same, add --assume-unchanged."
    learned.refuse_other(public_name(record.model), observer.revisions, advice)
    old, new = (each.preprocessing.get(ADAPTER_BASE) for each in (learned.observer, record))
    if old and new and old["revision"] != new["revision"]:
        raise InputError(f"The intervention was learned with the adapter on another base, {old['model']}. {advice}")


def check_wording(intervention: Intervention, wording: Wording) -> None:
    """A soft prompt acts only on the words that it was learned for."""
    if intervention.kind != "soft-prompt" or (learned := Provenance.of(intervention)) is None:
        return
    own, used = _words(Wording.model_validate(learned.wording)), _words(wording)
    if own and own.isdisjoint(used):
        raise InputError(
            f"The soft prompt changes the words of the prompt {learned.prompt!r} under the {learned.readout} readout. "
            "This prompt has none of them, so it would have no effect."
        )
    if missing := sorted(own - used):
        log.warning("Part of the soft prompt has no effect, since this prompt lacks its words: %s.", ", ".join(missing))


def _words(wording: Wording) -> set[str]:
    text = " ".join([wording.instruction, wording.opening, *wording.templates])
    return set(re.findall(r"\w+", text.replace("{label}", " ")))


def flags_of(readout: Readout, orders: int | None, *, calibrate: bool) -> dict[str, Any]:
    """The flags that change what is asked or how it is counted, as far as they are given."""
    options = readout.options
    flags = {
        "answer-prefix": options.answer_prefix,
        "temperature": options.temperature,
        "max-tokens": options.max_tokens,
        "orders": orders if readout.kind.lists_options else None,
        "calibrate": calibrate or None,
    }
    return {f"--{name}": value for name, value in flags.items() if value is not None}


def note_other_settings(intervention: Intervention, observer: Observer, flags: Mapping[str, Any]) -> None:
    """The same weights may be run in another way than they were learned in. `flags` are as from `flags_of`."""
    if learned := Provenance.of(intervention):
        then, now = learned.observer, observer.record
        pairs = {"dtype": (then.dtype, now.dtype), "quantization": (then.quantization, now.quantization)}
        shown = public_setting(now.preprocessing)
        pairs |= {name: (then.preprocessing[name], shown[name]) for name in then.preprocessing.keys() & shown.keys()}
        pairs |= {
            name: (learned.flags.get(name, "unset"), flags.get(name, "unset")) for name in {*learned.flags, *flags}
        }
        if changes := [f"{name} {old}, not {new}" for name, (old, new) in sorted(pairs.items()) if old != new]:
            log.info("The intervention was learned with %s.", "; ".join(changes))
