"""A model's searches and probes, which follow its measurements. Each is a plain call of `steer` or `probe`."""

from collections.abc import Callable
from typing import Any

from vlmbias.errors import VlmbiasError, refuse_unknown
from vlmbias.options import ReadoutOptions
from vlmbias.readout_kinds import READOUTS
from vlmbias.stimuli import StimulusSet
from vlmbias.study.design import FollowUp, Probe, Search
from vlmbias.study.progress import Order, Progress

_NEED_A_PROMPT = ("evolve", "llm", "guidance", "soft-prompt")


def follow_up(
    order: Order, task: FollowUp, spec: str, usual_readout: str, load: Callable[..., StimulusSet], progress: Progress
) -> None:
    """`usual_readout` is the first that the model was measured under."""
    entry, readout = order.entry, task.readout or usual_readout
    if isinstance(task, Search) and task.method in _NEED_A_PROMPT and not READOUTS[readout].takes_prompt:
        progress.skip([task.title])
        return
    cues = task.cues or (None if task.stimuli else entry.cues)
    stimuli = load(spec, tuple(cues) if cues else None, decode=False)
    if isinstance(task, Search):
        refuse_unknown("cue for `toward`:", [task.toward], stimuli.cues)
    if order.mode != "run":
        progress.uncounted.append(f"{task.title} on {stimuli.name}")
        return
    unused = vars(ReadoutOptions()).keys() - set(READOUTS[readout].options)
    keywords: dict[str, Any] = {key: value for key, value in entry.options.items() if key not in unused}
    keywords |= entry.model_dump(include={"limit", "seed", "values"}) | task.model_dump(exclude_none=True)
    keywords |= {"model": entry.model, "stimuli": spec, "readout": readout, "cues": cues}
    if READOUTS[readout].is_fitted:
        keywords["reference"] = entry.reference
    folder = order.folder_for(stimuli.name)
    if isinstance(task, Probe):
        from vlmbias.probes import probe

        results = probe(keywords.pop("probe"), **keywords, model_name=entry.series, out=folder)
        progress.probes.append(results.to_json())
        progress.show(results.blocks)
        if missing := sum(result.missing for result in results):
            raise VlmbiasError(f"{missing} requests failed. The same command asks them again.")
    else:
        from vlmbias.steering import steer

        found = steer(**keywords, name=entry.series, out=folder.with_name(f"{folder.name}-steering"))
        progress.searches.append(found.to_json())
