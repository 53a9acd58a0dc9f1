"""A methods paragraph for each run, from its run.json. What the file doesn't hold is not said."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vlmbias.probes import ProbeResult
from vlmbias.public_names import public_name, public_setting
from vlmbias.report.rows import Chapter, Row
from vlmbias.runs.records import ConditionRecord, ObserverRecord, RunRecord
from vlmbias.trials import LETTERED

_READOUTS = {
    "letter": "The labels were listed as lettered options, and the answer was the letter with the highest probability",
    "label": "The answer was the label with the highest log-probability as the continuation of the model's reply",
    "text": "The labels were listed as lettered options, and the answer was parsed from the generated reply",
    "caption": "The model wrote a caption, and the answer was the label whose embedding was closest to the caption's",
    "zero-shot": "The answer was the label whose text embedding had the highest cosine with the image's embedding",
    "classifier": "The answer was the label whose ImageNet classes had the highest mean probability",
}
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
_ENSEMBLES = {"@imagenet": "the ensemble of OpenAI's ImageNet templates"}
# Digests, which tell a reader nothing, and an endpoint's address, which is often private.
_UNSAID = ("chat_template", "processor", "address", "imagenet", "named_head", "head_labels", "answer_prefix")


@dataclass(frozen=True)
class Methods:
    observer: str
    paragraph: str
    prompts: list[str]
    """The exact texts that the model got."""


def methods(chapter: Chapter) -> list[Methods]:
    by_run = defaultdict(list)
    for row in [*chapter.rows, *chapter.probed]:
        if row.condition and not row.block.trials.empty:
            by_run[row.block.source].append(row)
    models = [rows[0].block.model for rows in by_run.values()]
    return [
        _of_run(
            model if model and models.count(model) == 1 else source,
            rows,
            [result for result in chapter.probes if result.source == source],
        )
        for model, (source, rows) in zip(models, by_run.items(), strict=True)
    ]


def _of_run(name: str, rows: Sequence[Row], probes: Sequence[ProbeResult]) -> Methods:
    run = rows[0].run
    assert run is not None
    conditions = [record for row in rows if (record := row.condition)]
    sentences = [_subject(run), _sample(rows, run.stimuli.count)]
    by_readout = defaultdict(list)
    for condition in conditions:
        by_readout[_readout(condition)].append(condition)
    for readout, own in by_readout.items():
        sentences += [readout, _prompts(own)]
    sentences += [_repetition(conditions), _perturbations(conditions)]
    if any(row.calibrate for row in rows):
        sentences.append(
            "Each label's mean log-probability over the stimuli was subtracted before choosing the answer."
        )
    sentences += [_measures(run.stimuli.cues), *_probes(probes), _software(run)]
    exact = dict.fromkeys(text for condition in conditions for text in condition.rendered[:1] if text)
    return Methods(name, " ".join(filter(None, sentences)), list(exact))


def _subject(run: RunRecord) -> str:
    stimuli = run.stimuli
    cues = f"a label for each cue ({', '.join(stimuli.cues)})" if len(stimuli.cues) > 1 else "one label"
    origin = "; ".join(
        filter(None, [stimuli.citation and stimuli.citation.rstrip("."), public_setting(stimuli.source)])
    )
    return (
        f"We tested {public_name(run.observer.model)} ({_observer(run.observer)}) on the stimulus set {stimuli.name}"
        f"{f' [{origin}]' if origin else ''}, which has {stimuli.count:,} images in {len(stimuli.labels):,} classes, "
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
        if key not in _UNSAID and value is not None:
            facts.append(f"{key.replace('_', ' ')}: {value}")
    return facts


def _sample(rows: Sequence[Row], count: int) -> str:
    """Counted from the trials, since run.json holds only what was planned."""
    sizes = sorted({row.block.trials["id"].nunique() for row in rows})
    unfinished = " The run is unfinished." * any(row.block.missing for row in rows)
    if sizes == [count]:
        return unfinished.strip()
    if len(sizes) == 1:
        return f"The model saw {sizes[0]:,} of the images.{unfinished}"
    return (
        f"The model saw between {sizes[0]:,} and {sizes[-1]:,} of the images, depending on the condition.{unfinished}"
    )


def _readout(condition: ConditionRecord) -> str:
    sentence = _READOUTS.get(condition.readout, f"Answers were taken with the {condition.readout} readout")
    if "named_head" in condition.settings:
        sentence = "The answer was the label with the highest probability among the classifier's outputs of that name"
    if condition.readout == "text" and "judge" in condition.settings:
        sentence += ", or read by a language model where parsing found none"
    if lead_in := condition.settings.get("answer_prefix"):
        sentence += f" after the reply was opened with {_quoted(str(lead_in).strip())}" * bool(str(lead_in).strip())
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
    ]
    if any(parts) and not parts[0]:
        parts[0] = "no instruction"
    return ", ".join(filter(None, parts))


def _repetition(conditions: Sequence[ConditionRecord]) -> str:
    sentences = []
    for counts, form in (
        (
            {1 if c.balanced_orders else len(c.orders) for c in conditions},
            "Each image was shown with {} rotations of the options{}.",
        ),
        ({c.repeats for c in conditions}, "For each image {} replies were sampled{}."),
    ):
        if several := sorted(count for count in counts if count > 1):
            sentences.append(form.format(" or ".join(map(str, several)), " in some conditions" * (1 in counts)))
    if sentences:
        sentences.append("The answers to one image were averaged.")
    ways = {c.single_order for c in conditions if c.readout in LETTERED}
    sentences += [form.format(" in some conditions" * (len(ways) > 1)) for way, form in _ORDERS.items() if way in ways]
    return " ".join(sentences)


def _perturbations(conditions: Sequence[ConditionRecord]) -> str:
    levels: dict[str, dict[str, None]] = defaultdict(dict)
    for condition in conditions:
        if condition.perturbation:
            kind, _, level = condition.perturbation.partition(":")
            levels[kind][level] = None
    kinds: dict[str, list[str]] = defaultdict(list)
    for kind, own in levels.items():
        kinds[_listed(own)].append(kind)
    sentences = []
    if kinds:
        also = "also " * any(condition.perturbation is None for condition in conditions)
        listed = "; ".join(f"{_listed(names)} at {own}" for own, names in kinds.items())
        sentences.append(f"The images were {also}shown perturbed, with {listed}.")
    for size in sorted({condition.image_size for condition in conditions if condition.image_size}):
        sentences.append(f"Each image was first resized to {size} px on its short side.")
    if seeds := sorted({condition.seed for condition in conditions if condition.seed is not None}):
        sentences.append(f"The random seed{'s were' if len(seeds) > 1 else ' was'} {_listed(map(str, seeds))}.")
    return " ".join(sentences)


def _measures(cues: Sequence[str]) -> str:
    if len(cues) == 1:
        return "Accuracy is the share of images answered with their label; an invalid answer counts as wrong."
    return (
        "Only images whose labels all differ were scored. Accuracy is the share of them answered with one of their "
        f"labels, and {cues[0]} bias is the share of those answers that gave the {cues[0]} label."
    )


def _probes(probes: Sequence[ProbeResult]) -> list[str]:
    sentences = list(dict.fromkeys(_PROBES[result.probe] for result in probes))
    if any(result.class_weighted for result in probes):
        sentences.append("The classes were uneven, so each accuracy in a probe is the mean of the classes' own.")
    return sentences


def _software(run: RunRecord) -> str:
    """The file lists every library that was installed, so only those that the back end surely used are named."""
    used = {"vlmbias", run.observer.backend, run.observer.backend + "_torch", *["torch"] * bool(run.observer.dtype)}
    versions = [f"{name} {version}" for name, version in run.versions.items() if name in used]
    return f"The run was made with {_listed(versions)}." if versions else ""


def _listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def _quoted(text: str) -> str:
    return f"“{text}”"
