"""`inspect layers`: how well each cue can be decoded at each layer."""

import itertools
import logging
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.experiment import Experiment
from vlmbias.experiment.calls import Call
from vlmbias.experiment.progress import show_progress
from vlmbias.formats import counted, percent
from vlmbias.inside.arrays import Batch, SavedArrays
from vlmbias.inside.asking import Answered, in_torch, one_condition
from vlmbias.inside.decoders import Decoders
from vlmbias.inside.results import DecodedLayer, Decoding
from vlmbias.inside.stored import save, saved_before
from vlmbias.observers.in_torch import TorchObserver
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI
from vlmbias.prompts import Prompt
from vlmbias.scoring.frames import trials_frame
from vlmbias.stimuli import Stimulus, StimulusSet, StimulusSpec
from vlmbias.stimuli.known import is_drawn
from vlmbias.trials import ABSENT

log = logging.getLogger(__name__)

FEATURES = "features"
_TIED = 0.05  # above chance, from the other cues' labels alone
_MANY_UNTESTED = 0.1
_FEW_FOR_EACH_LABEL = 5  # stimuli to learn from


def inspect_layers(
    model: Any = DEFAULT_MODEL,
    stimuli: StimulusSpec = DEFAULT_STIMULI,
    *,
    prompt: str | Prompt | None = None,
    readout: str | None = None,
    limit: int | None = None,
    cues: Sequence[str] | None = None,
    seed: int = 0,
    name: str | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Decoding:
    """Fit a linear decoder of each cue to each layer's mean output, and test it on other source images.

    The arguments are those of `vlmbias.measure`. Trials and activations that the run folder has are not computed again.
    """
    call = Call(inspect_layers, dict(locals()))
    with Experiment(
        model,
        stimuli,
        readout=readout,
        cues=cues,
        out=out,
        seed=seed,
        progress=progress,
        name=name,
        call=call,
        **options,
    ) as experiment:
        observer = in_torch(experiment.observer, "inspect layers")
        condition, names = one_condition(experiment, prompt), experiment.stimuli.cues
        shown = [each for each in experiment.stimuli.sample(limit, seed) if ABSENT not in each.labels.values()]
        decoders = Decoders(shown, names, seed) if shown else None
        if not decoders or not any(map(decoders.chance, names)):
            raise InputError(
                f"No cue can be tested on these {len(shown)} stimuli of {experiment.stimuli.name}. That takes two "
                "labels, each with stimuli that share no source image. Raise --limit, or add source images."
            )
        answered = Answered.of(experiment, condition, shown)
        earlier = saved_before(experiment.folder.path, "layers", answered.key, seed)
        # With the same set and seed, a sample of the same size has the same stimuli.
        sample = experiment.stimuli.digest, len(shown)
        if isinstance(earlier, Decoding) and (earlier.stimuli_digest, earlier.n) == sample:
            layers = earlier.layers
        else:
            layers = _decoded_layers(observer, answered, shown, decoders)
    baselines = {cue: decoders.from_other_cues(cue) for cue in names}
    found = Decoding(
        **answered.fields,
        n=len(shown),
        folds=len(decoders.folds),
        tested={cue: decoders.tested(cue) for cue in names},
        chance={cue: decoders.chance(cue) for cue in names},
        from_other_cues=baselines,
        lost_at={cue: lost_at(layers, cue, baselines[cue]) for cue in names},
        layers=layers,
        warnings=list(_caveats(experiment.stimuli, shown, decoders, baselines)),
    )
    return save(found, answered.key, seed).with_trials(trials_frame([answered.block]))


def lost_at(layers: Sequence[DecodedLayer], cue: str, baseline: float | None) -> str | None:
    """The first layer from which every interval holds the baseline or lies below it, and lies below an earlier one."""
    if baseline is None:
        return None
    names, lows, highs = [], [], []
    for name, own in itertools.groupby(layers, lambda each: each.layer):
        intervals = [interval for each in own if (interval := each.interval[cue])]
        names.append(name)
        lows.append(max(low for low, _ in intervals))
        highs.append(max(high for _, high in intervals))
    for place in range(1, len(names)):
        if max(lows[place:]) <= baseline and max(lows[:place]) > max(baseline, *highs[place:]):
            return names[place]
    return None


def _decoded_layers(
    observer: TorchObserver, answered: Answered, shown: Sequence[Stimulus], decoders: Decoders
) -> list[DecodedLayer]:
    saved, layers = SavedArrays(answered.experiment, "activations", answered.question_key), []
    if left := saved.lacking(shown):
        log.info("Reading the activations of %s.", counted(len(left), "image"))
    saved.fill(shown, lambda _, images: _activations(observer, answered, images))
    with show_progress(len(saved.names), enabled=answered.experiment.progress, unit="layers") as advance:
        for array in saved.names:
            layers.append(_layer(array, saved, shown, decoders))
            advance(1)
    return layers


def _activations(observer: TorchObserver, answered: Answered, images: Sequence[Image]) -> Batch:
    """Each is named by its layer, its tokens and its module, with spaces between."""
    sites, layers = answered.sites(observer), observer.layers
    paths = {module: path for path, module in layers.network.named_modules()}
    pooled = observer.activations(images, answered.question, sites)
    found = {f"{site.module} {site.role} {paths[layers.named[site.module].module]}": pooled[site] for site in sites}
    if "image_features" in observer.abilities:
        found[f"{FEATURES} image "] = getattr(observer, "image_features")(images)  # noqa: B009
    return found


def _layer(array: str, saved: SavedArrays, shown: Sequence[Stimulus], decoders: Decoders) -> DecodedLayer:
    layer, tokens, module = array.split(" ", 2)
    has_others = sum(other.startswith(f"{layer} ") for other in saved.names) > 1
    by_cue = decoders.decode(saved.read(array, shown))
    return DecodedLayer.model_validate(
        {
            "name": f"{layer}:{tokens}" if has_others else layer,
            "layer": layer,
            "tokens": tokens,
            "module": module or None,
            "decodable": {cue: own.accuracy for cue, own in by_cue.items()},
            "interval": {cue: own.interval for cue, own in by_cue.items()},
            "shuffled": {cue: own.shuffled for cue, own in by_cue.items()},
        }
    )


def _caveats(
    stimuli: StimulusSet, shown: Sequence[Stimulus], decoders: Decoders, baselines: dict[str, float | None]
) -> Iterator[Caveat]:
    for cue in stimuli.cues:
        if (untested := len(shown) - decoders.tested(cue)) > _MANY_UNTESTED * len(shown):
            yield Caveat(
                "untested_labels",
                f"For {cue}, {untested:,} of the {len(shown):,} stimuli are left out, since their label is in no "
                "stimulus with other source images. Raise --limit, or add source images.",
            )
        if (chance := decoders.chance(cue)) and (baselines[cue] or 0) > chance + _TIED:
            yield Caveat(
                "cues_tied",
                f"The other cues' labels alone give {percent(baselines[cue])}% for {cue}, so only a higher figure "
                "shows that a layer holds it. Stimuli with every pair of labels, those that agree too, remove this.",
            )
    if statistics.median(len(fold.train) for fold in decoders.folds) < _FEW_FOR_EACH_LABEL * len(stimuli.labels):
        yield Caveat(
            "few_to_decode",
            f"A decoder has fewer than {_FEW_FOR_EACH_LABEL} stimuli of each label to learn from, so a low figure "
            "does not show that a cue is lost. Raise --limit, or add stimuli.",
        )
    if len(stimuli.cues) > 1 and not is_drawn(stimuli.name):
        for cue in (cue for cue in stimuli.cues if not all(each.sources.get(cue) for each in shown)):
            yield Caveat(
                "unknown_sources",
                f"Some source images of {cue} are unknown. If several stimuli were made from one, a decoder can "
                f"recognise it, and the figures are too high. Add a {cue}_source column.",
            )
