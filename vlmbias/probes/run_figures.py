"""The figures that runs and logs give to a correlation, such that those in one column were measured alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from vlmbias.analysis import Caveat, Result, stimulus_hits, summarise
from vlmbias.analysis.result import Shares
from vlmbias.errors import InputError
from vlmbias.probes.caveats import ENOUGH_STIMULI
from vlmbias.probes.finding import image_size_of, probe_results
from vlmbias.probes.results import CriticalBand, ProbeResult
from vlmbias.prompts import NEUTRAL
from vlmbias.runs.folder import RunFolder
from vlmbias.scoring.known_sets import name_of_log_set
from vlmbias.trials import Block

# A bias with one of these warnings is noise, and would pass for a data point.
_DISQUALIFYING = ("collapsed", "at_chance", "low_answer_mass")
_NAMED = 5


@dataclass(frozen=True)
class Run:
    """One observer's blocks from one folder or log."""

    blocks: list[Block]
    is_picked: bool
    """Whether the user chose its conditions, and did not only name its folder."""


@dataclass(frozen=True)
class Figure:
    model: str
    column: str
    value: float
    result: Result | ProbeResult
    image_size: int | None
    is_picked: bool

    @property
    def origin(self) -> str:
        return _origin(self.result)


@dataclass
class _Notes:
    left_out: list[str] = field(default_factory=list)
    unfitted: list[str] = field(default_factory=list)
    cut: dict[str, int] = field(default_factory=dict)


def run_figures(runs: Sequence[Run], prompt: str | None) -> tuple[list[Figure], list[Caveat]]:
    """The figures, in columns with names such as `cue-conflict:accuracy`, and what was left out or differs."""
    notes, digests, by_set, columns = _Notes(), dict[str, str](), defaultdict(list), defaultdict(list)
    for run in runs:
        by_set[_set_name(run.blocks[0], digests)].append(replace(run, blocks=_under_prompt(run.blocks, prompt)))
    for stimuli, own in by_set.items():
        for run in _on_shared_stimuli(own, stimuli, notes):
            for figure in _figures(run, stimuli, notes):
                columns[figure.column].append(figure)
    alike = {column: _measured_alike(figures, notes) for column, figures in columns.items()}
    return [figure for figures in alike.values() for figure in figures], [*_caveats(notes), *_differences(alike)]


def named(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _origin(result: Result | ProbeResult) -> str:
    return f"{result.source}#{result.condition}"


def _set_name(block: Block, digests: dict[str, str]) -> str:
    folder = RunFolder(block.source)
    if not folder.exists:
        return name_of_log_set(block)
    stimuli = folder.record.stimuli
    if digests.setdefault(stimuli.name, stimuli.digest) != stimuli.digest:
        raise InputError(
            f"{block.source} and an earlier run are on different sets that are both called {stimuli.name}, "
            "so their figures can't share a column."
        )
    return stimuli.name


def _under_prompt(blocks: list[Block], prompt: str | None) -> list[Block]:
    prompts = [*dict.fromkeys(block.prompt for block in blocks)]
    wanted = prompt or (prompts[0] if len(prompts) == 1 else NEUTRAL)
    own = [block for block in blocks if block.prompt == wanted or prompts == [None]]
    if not own:
        choices = named([*map(str, prompts)])
        raise InputError(f"{blocks[0].source} has no prompt {wanted!r}. --prompt picks one of {choices}.")
    return own


def _on_shared_stimuli(runs: list[Run], stimuli: str, notes: _Notes) -> list[Run]:
    """Cut each finished condition to the stimuli that every model saw in it, if enough are left."""
    samples: dict[str | None, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for place, run in enumerate(runs):
        for block in run.blocks:
            if block.complete:
                samples[block.perturbation][place] |= set(stimulus_hits(block).index)
    kept = {}
    for perturbation, seen in samples.items():
        shared = set.intersection(*seen.values())
        if ENOUGH_STIMULI <= len(shared) < max(map(len, seen.values())):
            kept[perturbation] = shared
            notes.cut[stimuli] = min(len(shared), notes.cut.get(stimuli, len(shared)))
    return [
        replace(run, blocks=[b.only(kept[b.perturbation]) if b.perturbation in kept else b for b in run.blocks])
        for run in runs
    ]


def _figures(run: Run, stimuli: str, notes: _Notes) -> Iterator[Figure]:
    first = run.blocks[0]
    found: list[tuple[Result | ProbeResult, int | None, Shares, Shares]] = []
    for block in run.blocks:
        if block.perturbation is None:
            plain = summarise(block)[0]
            # Two biases add up to 1, so the second would only repeat the first's tests.
            cues = plain.cues if len(plain.cues) > 2 else plain.cues[:-1]
            own = {f"{cue}_bias": plain.bias[cue] for cue in cues}
            found.append((plain, image_size_of(block), own, {"accuracy": plain.accuracy}))
    for probed in probe_results(run.blocks):
        found.append((probed, probed.image_size, {name: f.value for name, f in probed.headline.items()}, {}))
    if not found:
        raise InputError(f"{first.source} holds only perturbed conditions, and no whole probe.")
    for result, size, biases, benchmarks in found:
        faults = [warning.code.replace("_", " ") for warning in result.warnings if warning.code in _DISQUALIFYING]
        if not result.complete:
            notes.left_out.append(f"{_origin(result)} (unfinished)")
            continue
        if faults and biases:
            notes.left_out.append(f"{_origin(result)} ({faults[0]})")
        elif isinstance(result, CriticalBand) and result.normalised.status != "ok":
            notes.unfitted.append(_origin(result))
        for name, value in (benchmarks if faults else biases | benchmarks).items():
            if value is not None:
                yield Figure(first.model or first.source, f"{stimuli}:{name}", value, result, size, run.is_picked)


def _measured_alike(figures: list[Figure], notes: _Notes) -> list[Figure]:
    """Those of one column that have one image size, one option order and, unless the user picked others, one prompt."""
    models = Counter(size for size, _ in {(f.image_size, f.model) for f in figures})
    if isinstance(figures[0].result, ProbeResult):
        size = max(models, key=bool)  # at the stored size the filters had other strengths
    else:
        size = max(models, key=lambda size: (models[size], size is None))
    kept = _keep(figures, [f.image_size == size for f in figures], "another image size", notes)

    prompts = Counter(f.result.prompt for f in kept if f.result.prompt)
    prompt = max(sorted(prompts), key=lambda prompt: (prompts[prompt], prompt == NEUTRAL), default=None)
    kept = _keep(kept, [f.is_picked or f.result.prompt in (None, prompt) for f in kept], "another prompt", notes)

    ways = Counter(
        way for way, _ in {(f.result.option_order == "fixed", f.model) for f in kept if f.result.option_order}
    )
    is_fixed = ways[True] > ways[False]
    fits = [not f.result.option_order or (f.result.option_order == "fixed") == is_fixed for f in kept]
    return _keep(kept, fits, "another order of the options", notes)


def _keep(figures: list[Figure], fits: list[bool], fault: str, notes: _Notes) -> list[Figure]:
    kept = [figure for figure, own in zip(figures, fits, strict=True) if own]
    models = {figure.model for figure in kept}
    notes.left_out += [f"{figure.origin} ({fault})" for figure in figures if figure.model not in models]
    return kept


def _caveats(notes: _Notes) -> Iterator[Caveat]:
    if notes.left_out:
        yield Caveat(
            code="left_out",
            message=f"Figures that can't be trusted or compared are left out: "
            f"{named([*dict.fromkeys(notes.left_out)])}.",
        )
    if notes.unfitted:
        yield Caveat(
            code="unfitted",
            message=f"These critical-band fits failed or sit on a bound, and count as missing: "
            f"{named(notes.unfitted)}. Such channels are often the most extreme, so rho describes only the others.",
        )
    if notes.cut:
        yield Caveat(
            code="shared_sample",
            message="Some models saw more stimuli than others, so the figures use those that all saw: "
            f"{named([f'{count:,} of {stimuli}' for stimuli, count in notes.cut.items()])}.",
        )


def _differences(columns: dict[str, list[Figure]]) -> Iterator[Caveat]:
    prompts = {column: {f.result.prompt for f in figures if f.result.prompt} for column, figures in columns.items()}
    if mixed := [column for column in columns if len(prompts[column]) > 1]:
        yield Caveat(
            code="different_prompts",
            message=f"The conditions that you picked have different prompts for {named(mixed)}, such as "
            f"{' and '.join(map(repr, sorted(prompts[mixed[0]])[:2]))}, which can move a bias by itself.",
        )
    if uneven := [column for column, figures in columns.items() if len({f.result.n for f in figures}) > 1]:
        yield Caveat(
            code="different_samples",
            message=f"The models saw different numbers of stimuli for {named(uneven)}, and share too few to use only "
            "those. Run all with the same --limit.",
        )
