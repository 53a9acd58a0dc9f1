"""Each model's biases and benchmarks, gathered from runs and from tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import pandas as pd

from vlmbias.analysis import Caveat, Result, summarise
from vlmbias.analysis.result import Shares
from vlmbias.errors import InputError
from vlmbias.files import user_path
from vlmbias.probes.finding import probe_results
from vlmbias.probes.model_table import read_model_table
from vlmbias.probes.results import CriticalBand, ProbeResult
from vlmbias.prompts import NEUTRAL
from vlmbias.runs.folder import RunFolder
from vlmbias.scoring.sources import Source, load_sources
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.trials import Block

# A bias with one of these warnings is noise, and would pass for a data point.
_DISQUALIFYING = ("collapsed", "at_chance", "low_answer_mass")
_NAMED = 5


@dataclass
class _Gathering:
    cells: dict[str, dict[str, object]] = field(default_factory=lambda: defaultdict(dict))
    """By model, and then by column."""
    origins: dict[tuple[str, str], str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    prompts: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    left_out: list[str] = field(default_factory=list)
    unfitted: list[str] = field(default_factory=list)

    def enter(self, model: str, column: str, value: object, origin: str) -> None:
        if pd.isna(value) or value == "" or self.cells[model].get(column) == value:
            return
        if column in self.cells[model]:
            raise InputError(
                f"{model} has two values for {column}, from {self.origins[model, column]} and from {origin}. "
                "Give one of them, or pick a condition with --prompt or RUN#condition."
            )
        self.cells[model][column], self.origins[model, column] = value, origin

    def enter_result(self, model: str, result: Result | ProbeResult, biases: Shares, benchmarks: Shares) -> None:
        origin = f"{result.source}#{result.condition}"
        faults = [warning.code.replace("_", " ") for warning in result.warnings if warning.code in _DISQUALIFYING]
        if not result.complete:
            self.left_out.append(f"{origin} (unfinished)")
            return
        if faults and biases:
            self.left_out.append(f"{origin} ({faults[0]})")
        elif isinstance(result, CriticalBand) and result.normalised.status != "ok":
            self.unfitted.append(origin)
        for column, value in (benchmarks if faults else biases | benchmarks).items():
            self.enter(model, column, value, origin)
            self.sizes[column].add(result.n)
            self.prompts[column].update(filter(None, [result.prompt]))

    def known_as(self, name: str) -> str:
        """The model that a table means, which may leave out the owner, as in `resnet50` for `timm/resnet50`."""
        same = [model for model in self.cells if model.casefold() == name.casefold()]
        tails = [
            model for model in self.cells if model.casefold().endswith((f"/{name.casefold()}", f":{name.casefold()}"))
        ]
        return same[0] if same else tails[0] if len(tails) == 1 else name


def gather(
    sources: Sequence[Source], *, prompt: str | None, name: str | None, group: str | None
) -> tuple[pd.DataFrame, list[Caveat]]:
    """A row for each model. A run's columns are named as in `cue-conflict:accuracy`."""
    found, tables, by_source = _Gathering(), [], defaultdict(list)
    for source in sources:
        is_file = isinstance(source, str | Path) and user_path(source).is_file()
        table = read_model_table(user_path(str(source)), name, group) if is_file else None
        if table is not None:
            tables.append((str(source), table))
            continue
        for block in load_sources(source):
            by_source[block.source, block.model].append(block)
    for blocks in by_source.values():
        _enter_run(found, blocks, prompt)
    # A name is found within a fuller one, so tables that give owners go first.
    for origin, table in sorted(tables, key=lambda each: not any(re.search("[/:]", model) for model in each[1].index)):
        # Names are matched first, so that a table's rows can't match each other.
        for model, (_, row) in zip([found.known_as(model) for model in table.index], table.iterrows(), strict=True):
            for column, value in row.items():
                found.enter(model, column, value, origin)
    caveats = [*_caveats(found), *_scale_caveats(found, {origin for origin, _ in tables})]
    return pd.DataFrame.from_dict(found.cells, orient="index").infer_objects(), caveats


def named(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _enter_run(found: _Gathering, blocks: list[Block], prompt: str | None) -> None:
    source, model = blocks[0].source, blocks[0].model or blocks[0].source
    prompts = [*dict.fromkeys(block.prompt for block in blocks)]
    wanted = prompt or (prompts[0] if len(prompts) == 1 else NEUTRAL)
    own = [block for block in blocks if block.prompt == wanted or prompts == [None]]
    if not own:
        raise InputError(f"{source} has no prompt {wanted!r}. --prompt picks one of {named([*map(str, prompts)])}.")
    stimuli = _set_name(found, own[0])
    plain = [summarise(block)[0] for block in own if block.perturbation is None]
    probed = probe_results(own)
    if not plain and not probed:
        raise InputError(f"{source} holds only perturbed conditions, and no whole probe.")
    for result in plain:
        # Two biases add up to 1, so the second would only repeat the first's tests.
        cues = result.cues if len(result.cues) > 2 else result.cues[:-1]
        biases = {f"{stimuli}:{cue}_bias": result.bias[cue] for cue in cues}
        found.enter_result(model, result, biases, {f"{stimuli}:accuracy": result.accuracy})
    for each in probed:
        found.enter_result(model, each, {f"{stimuli}:{name}": f.value for name, f in each.headline.items()}, {})


def _set_name(found: _Gathering, block: Block) -> str:
    folder = RunFolder(block.source)
    if not folder.exists:
        return STANDARD if block.cues == known_card(STANDARD).cues else "log"
    stimuli = folder.record.stimuli
    if found.digests.setdefault(stimuli.name, stimuli.digest) != stimuli.digest:
        raise InputError(
            f"{block.source} and an earlier run are on different sets that are both called {stimuli.name}, "
            "so their figures can't share a column."
        )
    return stimuli.name


def _caveats(found: _Gathering) -> Iterator[Caveat]:
    if found.left_out:
        yield Caveat(
            code="left_out",
            message=f"Figures that can't be trusted are left out: {named([*dict.fromkeys(found.left_out)])}.",
        )
    if found.unfitted:
        yield Caveat(
            code="unfitted",
            message=f"These critical-band fits failed or sit on a bound, and count as missing: "
            f"{named(found.unfitted)}. Such channels are often the most extreme, so rho describes only the others.",
        )
    if mixed := [column for column, prompts in found.prompts.items() if len(prompts) > 1]:
        yield Caveat(
            code="different_prompts",
            message=f"The models had different prompts for {named(mixed)}, such as "
            f"{' and '.join(map(repr, sorted(found.prompts[mixed[0]])[:2]))}, which can move a bias by itself.",
        )
    if uneven := [column for column, sizes in found.sizes.items() if len(sizes) > 1]:
        yield Caveat(
            code="different_samples",
            message=f"The models saw different numbers of stimuli for {named(uneven)}. Run all with the same --limit.",
        )


def _scale_caveats(found: _Gathering, tables: set[str]) -> Iterator[Caveat]:
    """Fractions from one source would all rank below percentages from another."""
    sizes: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (model, column), origin in found.origins.items():
        if isinstance(value := found.cells[model][column], int | float):
            sizes[column][origin if origin in tables else "the runs"].append(abs(value))
    for column, by_origin in sizes.items():
        fractions = [origin for origin, values in by_origin.items() if max(values) <= 1]
        percentages = [origin for origin, values in by_origin.items() if 1 < median(values) <= 100]
        if fractions and percentages:
            yield Caveat(
                code="mixed_scales",
                message=f"{column} looks like a fraction in {fractions[0]} and a percentage in {percentages[0]}. If "
                "so, its correlations are wrong: use one scale. A cell such as 76% is read as 0.76.",
            )
