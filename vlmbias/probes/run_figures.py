"""The figures that runs and logs give to a correlation, such that those in one column were measured alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vlmbias.analysis import Caveat, Result, summarise
from vlmbias.analysis.hits import stimulus_hits
from vlmbias.analysis.notes import shown_cues, warning_words
from vlmbias.analysis.result import Shares
from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.probes.caveats import ENOUGH_STIMULI
from vlmbias.probes.results import CriticalBand, ProbeResult
from vlmbias.probes.summary import probe_results
from vlmbias.prompts import NEUTRAL
from vlmbias.scoring.known_sets import name_of_log_set
from vlmbias.trials import Block

# A bias with one of these warnings is noise, and would pass for a data point.
_DISQUALIFYING = ("collapsed", "at_chance", "low_answer_mass")
_NOTE_TEXTS = {
    "left_out": "Figures that can't be trusted or compared are left out: {}.",
    "unfitted": "These critical-band fits failed or sit on a bound, and count as missing: {}. "
    "Such channels are often the most extreme, so rho describes only the others.",
    "shared_sample": "Some models saw more stimuli than others, so the figures use those that all saw: {}.",
}

Notes = dict[str, list[str]]
"""For each of `_NOTE_TEXTS`, what it is to list."""
Run = list[Block]
"""One observer's blocks from one folder or log."""
Owner = tuple[str, str | None]
"""The location and model of a run."""


@dataclass(frozen=True)
class Figure:
    column: str
    value: float
    result: Result | ProbeResult
    image_size: int | None

    @property
    def model(self) -> str:
        return self.result.model or self.result.location


def run_figures(
    runs: Iterable[Run], is_picked: Mapping[Owner, bool], prompt: str | None
) -> tuple[list[Figure], list[Caveat]]:
    """The figures, in columns with names such as `cue-conflict:accuracy`, and what was left out or differs.

    `is_picked` says whether the user chose a run's conditions, and did not only name its folder.
    """
    notes: Notes = {code: [] for code in _NOTE_TEXTS}
    digests, by_set, columns = dict[str, str](), defaultdict(list), defaultdict(list)
    for run in runs:
        by_set[_set_name(run[0], digests)].append(_under_prompt(run, prompt))
    for stimuli, own in by_set.items():
        for run in _on_shared_stimuli(own, stimuli, notes):
            for figure in _figures(run, stimuli, notes):
                columns[figure.column].append(figure)
    alike = {column: _measured_alike(figures, is_picked, notes) for column, figures in columns.items()}
    names = {code: listed([*dict.fromkeys(found)]) for code, found in notes.items() if found}
    caveats = [Caveat(code, _NOTE_TEXTS[code].format(names[code])) for code in names]
    return [figure for figures in alike.values() for figure in figures], [*caveats, *_differences(alike)]


def _set_name(block: Block, digests: dict[str, str]) -> str:
    if block.origin is None:
        return name_of_log_set(block)
    stimuli = block.origin.run.stimuli
    if digests.setdefault(stimuli.name, stimuli.digest) != stimuli.digest:
        raise InputError(
            f"{block.location} and an earlier run are on different sets that are both called {stimuli.name}, "
            "so their figures can't share a column."
        )
    return stimuli.name


def _under_prompt(blocks: list[Block], prompt: str | None) -> list[Block]:
    if not (blocks := [block for block in blocks if not block.additions]):
        raise InputError(
            "A correlation is across plain models, and a run holds only conditions with an intervention, --system or "
            "--shots."
        )
    prompts = [*dict.fromkeys(block.prompt for block in blocks)]
    wanted = prompt or (prompts[0] if len(prompts) == 1 else NEUTRAL)
    own = [block for block in blocks if block.prompt == wanted or prompts == [None]]
    if not own:
        choices = listed([*map(str, prompts)])
        raise InputError(f"{blocks[0].location} has no prompt {wanted!r}. --prompt picks one of {choices}.")
    return own


def _on_shared_stimuli(runs: list[Run], stimuli: str, notes: Notes) -> list[Run]:
    """Cut each finished condition to the stimuli that every model saw in it, if enough are left."""
    samples: dict[str | None, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for place, run in enumerate(runs):
        for block in run:
            if block.complete:
                samples[block.perturbation][place] |= set(stimulus_hits(block).index)
    kept = {}
    for perturbation, seen in samples.items():
        shared = set.intersection(*seen.values())
        if ENOUGH_STIMULI <= len(shared) < max(map(len, seen.values())):
            kept[perturbation] = shared
    if kept:
        notes["shared_sample"].append(f"{min(map(len, kept.values())):,} of {stimuli}")
    return [[b.only(kept[b.perturbation]) if b.perturbation in kept else b for b in run] for run in runs]


def _figures(run: Run, stimuli: str, notes: Notes) -> Iterator[Figure]:
    found: list[tuple[Result | ProbeResult, int | None, Shares, Shares]] = []
    for block in run:
        if block.perturbation is None:
            plain = summarise(block)[0]
            # Two biases add up to 1, so the second would only repeat the first's tests.
            own = {f"{cue}_bias": plain.bias[cue] for cue in shown_cues(plain.cues)}
            found.append((plain, block.image_size, own, {"accuracy": plain.accuracy}))
    for probed in probe_results(run):
        found.append((probed, probed.image_size, {name: f.value for name, f in probed.headline.items()}, {}))
    if not found:
        raise InputError(f"{run[0].location} holds only perturbed conditions, and no whole probe.")
    for result, size, biases, benchmarks in found:
        faults = [warning for warning in result.warnings if warning.code in _DISQUALIFYING]
        if not result.complete:
            notes["left_out"].append(f"{result.address} (unfinished)")
            continue
        if faults and biases:
            notes["left_out"].append(f"{result.address} ({warning_words(faults[:1])})")
        elif isinstance(result, CriticalBand) and result.normalised.status != "ok":
            notes["unfitted"].append(result.address)
        for name, value in (benchmarks if faults else biases | benchmarks).items():
            if value is not None:
                yield Figure(f"{stimuli}:{name}", value, result, size)


def _measured_alike(figures: list[Figure], is_picked: Mapping[Owner, bool], notes: Notes) -> list[Figure]:
    """Those of one column that have one image size, one option order and, unless the user picked others, one prompt."""
    models = Counter(size for size, _ in {(f.image_size, f.model) for f in figures})
    if isinstance(figures[0].result, ProbeResult):
        size = max(models, key=bool)  # at the stored size the filters had other strengths
    else:
        size = max(models, key=lambda size: (models[size], size is None))
    kept = _keep(figures, [f.image_size == size for f in figures], "another image size", notes)

    prompts = Counter(f.result.prompt for f in kept if f.result.prompt)
    prompt = max(sorted(prompts), key=lambda prompt: (prompts[prompt], prompt == NEUTRAL), default=None)
    fits = [is_picked[f.result.location, f.result.model] or f.result.prompt in (None, prompt) for f in kept]
    kept = _keep(kept, fits, "another prompt", notes)

    ways = Counter(
        way for way, _ in {(f.result.option_order == "fixed", f.model) for f in kept if f.result.option_order}
    )
    is_fixed = ways[True] > ways[False]
    fits = [not f.result.option_order or (f.result.option_order == "fixed") == is_fixed for f in kept]
    return _keep(kept, fits, "another order of the options", notes)


def _keep(figures: list[Figure], fits: list[bool], fault: str, notes: Notes) -> list[Figure]:
    kept = [figure for figure, own in zip(figures, fits, strict=True) if own]
    models = {figure.model for figure in kept}
    notes["left_out"] += [f"{figure.result.address} ({fault})" for figure in figures if figure.model not in models]
    return kept


def _differences(columns: dict[str, list[Figure]]) -> Iterator[Caveat]:
    prompts = {column: {f.result.prompt for f in figures if f.result.prompt} for column, figures in columns.items()}
    if mixed := [column for column in columns if len(prompts[column]) > 1]:
        yield Caveat(
            "different_prompts",
            f"The conditions that you picked have different prompts for {listed(mixed)}, such as "
            f"{' and '.join(map(repr, sorted(prompts[mixed[0]])[:2]))}, which can move a bias by itself.",
        )
    if uneven := [column for column, figures in columns.items() if len({f.result.n for f in figures}) > 1]:
        yield Caveat(
            "different_samples",
            f"The models saw different numbers of stimuli for {listed(uneven)}, and share too few to use only "
            "those. Run all with the same --limit.",
        )
