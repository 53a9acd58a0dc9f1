"""A methods paragraph for each run, from its run.json. What the file doesn't hold is not said."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from vlmbias.formats import counted
from vlmbias.probes import ProbeResult
from vlmbias.public_names import public_name, public_setting
from vlmbias.readout_kinds import readout_kind
from vlmbias.records import WHOLE_IMAGE, ConditionRecord, ObserverRecord, RunRecord
from vlmbias.report.rows import Chapter, Row
from vlmbias.scoring.names import model_names
from vlmbias.values import spelled_out

_PROBES = {
    "frequency": "Low and high bias are the means, over the cutoffs, of accuracy divided by that on the clean images.",
    "suppression": "A cue's figure is the mean, over the steps that remove it, of accuracy divided by that on the "
    "clean images.",
    "critical-band": "A band's threshold is the number of halvings of the noise until accuracy, divided by that "
    "without noise, passed 50%, and a Gaussian was fitted to the thresholds (Subramanian et al., 2023).",
}
_ORDERS = {
    "balanced": "Each image was shown with one rotation of the options{}, and the rotations were balanced over labels.",
    "1": "The options were listed in one fixed order{}.",
}
_ROTATIONS = "Each image was shown with {} rotations of the options{}."
_REPEATS = "For each image {} replies were sampled{}."
CALIBRATION = "Each label's mean log-probability over the stimuli was subtracted before choosing the answer."
_INTERVENTIONS = {
    "vector": "a vector added at {}",
    "soft-prompt": "an offset on the embedding of each word of the prompt",
    "border": "a border of pixels added to its input",
    "filter": "the images moved toward their {} version",
    "weights": "new values for {}",
}
_IN_SOME = " in some conditions"
_ENSEMBLES = {"@imagenet": "the ensemble of OpenAI's ImageNet templates"}
# Digests, which tell a reader nothing, and an endpoint's address, which is often private.
_UNSAID = (
    *("chat_template", "processor", "address", "imagenet", "named_head", "head_labels", "answer_prefix"),
    "reference_digest",
)


@dataclass(frozen=True)
class Methods:
    observer: str
    """Blank for the paragraph that holds for all."""
    paragraph: str
    prompts: list[str]
    """The exact texts that the model got."""


def methods(chapter: Chapter) -> list[Methods]:
    by_run = defaultdict(list)
    for row in [*chapter.rows, *chapter.probed]:
        if row.condition and not row.search and not row.block.trials.empty:
            by_run[row.block.location].append(row)
    models, paragraphs = model_names([rows[0].block for rows in by_run.values()]), []
    for (location, rows), model in zip(by_run.items(), models, strict=True):
        probes = [result for result in chapter.probes if result.location == location]
        paragraphs.append(_of_run(model if model and models.count(model) == 1 else location, rows, probes))
    return paragraphs


def _of_run(name: str, rows: Sequence[Row], probes: Sequence[ProbeResult]) -> Methods:
    run = rows[0].run
    assert run is not None
    conditions = [record for row in rows if (record := row.condition)]
    sentences = [_subject(run), *_sample(rows, run.stimuli.count), *procedure(conditions)]
    if any(row.calibrate for row in rows):
        sentences.append(CALIBRATION)
    sentences += [measures(run.stimuli.cues), *_probes(probes), software(run)]
    exact = dict.fromkeys(text for condition in conditions for text in condition.rendered[:1] if text)
    return Methods(name, " ".join(filter(None, sentences)), list(exact))


def procedure(conditions: Sequence[ConditionRecord]) -> Iterator[str]:
    """The sentences on how the model was asked."""
    by_readout = defaultdict(list)
    for condition in conditions:
        by_readout[_readout(condition)].append(condition)
    for readout, own in by_readout.items():
        yield from (readout, _prompts(own))
    for describe in (_examples, _repetition, _perturbations, _interventions):
        yield from describe(conditions)


def model_facts(run: RunRecord) -> str:
    facts = [run.name and public_name(run.observer.model), spelled_out(run.values), _observer(run.observer)]
    return "; ".join(filter(None, facts))


def _subject(run: RunRecord) -> str:
    stimuli = run.stimuli
    cues = f"a label for each cue ({', '.join(stimuli.cues)})" if len(stimuli.cues) > 1 else "one label"
    credit = "; ".join(
        filter(None, [stimuli.citation and stimuli.citation.rstrip("."), public_setting(stimuli.source)])
    )
    return (
        f"We tested {public_name(run.model)} ({model_facts(run)}) on the stimulus set {stimuli.name}"
        f"{f' [{credit}]' if credit else ''}, which has {stimuli.count:,} images in {len(stimuli.labels):,} classes, "
        f"each image with {cues}."
    )


def _observer(observer: ObserverRecord) -> str:
    facts = [
        f"{observer.backend} back end",
        observer.revision and f"revision {public_name(observer.revision)}",
        observer.dtype,
        observer.quantization and f"{observer.quantization} quantization",
        *_settings(observer.preprocessing),
    ]
    return ", ".join(filter(None, facts))


def _settings(settings: dict[str, Any]) -> list[str]:
    facts = []
    for key, value in public_setting(settings).items():
        if isinstance(value, dict) and "model" in value:
            value = f"{value['model']}" + (f" at revision {value['revision']}" if value.get("revision") else "")
        if key == WHOLE_IMAGE:
            facts.append("with no centre crop of 224 px images")
        elif key not in _UNSAID and value is not None:
            facts.append(f"{key.replace('_', ' ')}: {value}")
    return facts


def _sample(rows: Sequence[Row], count: int) -> Iterator[str]:
    """Counted from the trials, since run.json holds only what was planned."""
    sizes = sorted({row.block.trials["id"].nunique() for row in rows})
    if len(sizes) > 1:
        yield f"The model saw between {sizes[0]:,} and {sizes[-1]:,} of the images, depending on the condition."
    elif sizes != [count]:
        yield f"The model saw {sizes[0]:,} of the images."
    if any(row.block.missing for row in rows):
        yield "The run is unfinished."


def _readout(condition: ConditionRecord) -> str:
    kind = readout_kind(condition.readout)
    sentence = kind.method
    if "named_head" in condition.settings:
        sentence = "The answer was the label with the highest probability among the classifier's outputs of that name"
    if kind.writes_choice and "judge" in condition.settings:
        sentence += ", or read by a language model where parsing found none"
    if lead_in := str(condition.settings.get("answer_prefix") or "").strip():
        sentence += f" after the reply was opened with {_quoted(lead_in)}"
    settings = _settings(condition.settings)
    return f"{sentence} ({', '.join(settings)})." if settings else f"{sentence}."


def _prompts(conditions: Sequence[ConditionRecord]) -> str:
    described = dict.fromkeys(filter(None, (_wording(condition.wording) for condition in conditions)))
    if not described:
        return ""
    noun = "text template" if conditions[0].wording.get("templates") else "prompt"
    return f"The {noun}{'s were' if len(described) > 1 else ' was'} {'; '.join(described)}."


def _wording(wording: dict[str, Any]) -> str:
    if templates := wording.get("templates"):
        named = [_ENSEMBLES.get(template) or _quoted(template) for template in templates]
        return named[0] if len(named) == 1 else f"an ensemble of {len(named)}, starting with {named[0]}"
    parts = [
        wording.get("instruction") and _quoted(wording["instruction"]),
        wording.get("opening") and f"with the reply opened by {_quoted(wording['opening'])}",
        wording.get("option") and f"with each option written as {_quoted(wording['option'])}",
        wording.get("reasoning") and f"with the options followed by {_quoted(wording['reasoning'])}",
        wording.get("system") and f"under the system prompt {_quoted(wording['system'])}",
    ]
    if any(parts) and not parts[0]:
        parts[0] = "no instruction"
    return ", ".join(filter(None, parts))


def _examples(conditions: Sequence[ConditionRecord]) -> Iterator[str]:
    cues: dict[tuple[int, str, int], dict[str, None]] = defaultdict(dict)
    for shots in (dealt := [condition.shots for condition in conditions if condition.shots]):
        cues[shots["count"], shots["reference"], shots["seed"]][shots["cue"]] = None
    where = _IN_SOME if len(dealt) < len(conditions) or len(cues) > 1 else ""
    for (count, reference, seed), own in cues.items():
        yield (
            f"The image came after {counted(count, 'worked example')}{where}, drawn from {public_name(reference)} with "
            f"seed {seed} and answered with the {' or with the '.join(f'{cue} label' for cue in own)}."
        )
    if dealt:
        apart = "Some images shared" if any(shots["sharing_sources"] for shots in dealt) else "No image shared"
        yield f"The examples were spread evenly over the labels. {apart} a known source image with its examples."


def _repetition(conditions: Sequence[ConditionRecord]) -> Iterator[str]:
    rotations = {1 if c.balanced_orders else len(c.orders) for c in conditions}
    repeats = {c.repeats for c in conditions}
    for counts, form in (rotations, _ROTATIONS), (repeats, _REPEATS):
        if several := sorted(counts - {1}):
            yield form.format(" or ".join(map(str, several)), _IN_SOME if 1 in counts else "")
    if (rotations | repeats) - {1}:
        yield "The answers to one image were averaged."
    ways = {c.single_order for c in conditions if readout_kind(c.readout).lists_options}
    yield from (form.format(_IN_SOME if len(ways) > 1 else "") for way, form in _ORDERS.items() if way in ways)


def _perturbations(conditions: Sequence[ConditionRecord]) -> Iterator[str]:
    levels: dict[str, dict[str, None]] = defaultdict(dict)
    for spec in filter(None, (condition.perturbation for condition in conditions)):
        kind, _, level = spec.partition(":")
        levels[kind][level] = None
    kinds: dict[str, list[str]] = defaultdict(list)
    for kind, own in levels.items():
        kinds[_listed(own)].append(kind)
    if kinds:
        also = "also " if any(condition.perturbation is None for condition in conditions) else ""
        listed = "; ".join(f"{_listed(names)} at {own}" for own, names in kinds.items())
        yield f"The images were {also}shown perturbed, with {listed}."
    for size in sorted({condition.image_size for condition in conditions if condition.image_size}):
        yield f"Each image was first resized to {size} px on its short side."
    if seeds := sorted({condition.seed for condition in conditions if condition.seed is not None}):
        yield f"The random seed{'s were' if len(seeds) > 1 else ' was'} {_listed(map(str, seeds))}."


def _interventions(conditions: Sequence[ConditionRecord]) -> Iterator[str]:
    strengths: dict[str, dict[str, None]] = defaultdict(dict)
    for change in filter(None, (condition.intervention for condition in conditions)):
        done = _INTERVENTIONS[change["kind"]].format(_listed(change["sites"]))
        strengths[f"{done} (digest {change['digest']})"][f"{change['strength']:g}"] = None
    also = "also " if any(condition.intervention is None for condition in conditions) else ""
    for change_text, own in strengths.items():
        yield f"The model was {also}run with {change_text}, at strength {_listed(own)}."


def measures(cues: Sequence[str]) -> str:
    if len(cues) == 1:
        return "Accuracy is the share of images answered with their label; an invalid answer counts as wrong."
    return (
        "Bias and accuracy count only the images whose labels all differ. Accuracy is the share of them answered with "
        f"one of their labels, and {cues[0]} bias is the share of those answers that gave the {cues[0]} label. A "
        "cue's accuracy is the share of those images answered with its label, and the corrected bias is the geometric "
        "mean of that and the bias (Doshi et al.)."
    )


def _probes(probes: Sequence[ProbeResult]) -> Iterator[str]:
    yield from dict.fromkeys(_PROBES[result.probe] for result in probes)
    if any(result.class_weighted for result in probes):
        yield "The classes were uneven, so each accuracy in a probe is the mean of the classes' own."


def software(run: RunRecord) -> str:
    """The file lists every library that was installed, so only those that the back end surely used are named."""
    used = {"vlmbias", run.observer.backend, run.observer.backend + "_torch"}
    if run.observer.dtype:
        used.add("torch")
    versions = [f"{name} {version}" for name, version in run.versions.items() if name in used]
    commits = dict.fromkeys(call.commit[:12] + call.commit[40:] for call in run.calls if call.commit)
    at = f", with vlmbias at commit {_listed(commits)}" if commits else ""
    return f"The run was made with {_listed(versions)}{at}." if versions else ""


def _listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def _quoted(text: str) -> str:
    return f"“{text}”"
