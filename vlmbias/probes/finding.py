"""Finding the probes among the blocks of a run folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vlmbias.analysis import Caveat
from vlmbias.files import content_key
from vlmbias.probes.image_checks import saved_caveats, saved_grey
from vlmbias.probes.recipes import COLOUR, RECIPES, Recipe
from vlmbias.probes.results import ProbeResult
from vlmbias.probes.summary import Sweep, summarise_sweeps
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.records import ConditionRecord
from vlmbias.trials import Block

_AMBIGUOUS = Caveat(
    code="ambiguous",
    message="Some conditions were run more than once, with another seed or wording, and the last of each is used. "
    "Score the run folder itself to keep them apart.",
)


def probe_results(blocks: Iterable[Block], *, calibrate: bool = False) -> list[ProbeResult]:
    """A result for each probe and prompt whose conditions are all among the blocks, finished or not.

    Pass the blocks that have no trials yet too. No model is needed.
    """
    by_source = defaultdict(list)
    for block in blocks:
        if len(block.cues) == 1 and block.prompt is not None:
            by_source[block.source, block.model].append(block)
    results = []
    for (source, _), own in by_source.items():
        # A block doesn't say which wording or seed it had, and one name may have had several. Its folder does.
        folder = RunFolder(source)
        records = {record.name: record for record in folder.record.conditions} if folder.exists else {}
        for recipe in RECIPES.values():
            sweeps = _named_apart(list(_sweeps(recipe, own, records)))
            results += summarise_sweeps([replace(_with_notes(s, folder), calibrate=calibrate) for s in sweeps])
    return results


def image_size_of(block: Block) -> int | None:
    """The short side that its images were brought to. It is read from the name, which an export has too."""
    found = re.search(r"\+size=(\d+)", block.condition.removeprefix(block.prompt or ""))
    return int(found[1]) if found else None


def _with_notes(sweep: Sweep, folder: RunFolder) -> Sweep:
    """With what the probe saw in the images when it ran."""
    caveats = [*sweep.caveats, *saved_caveats(folder, sweep.recipe, sweep.image_size)]
    return replace(sweep, caveats=caveats, grey=saved_grey(folder) if COLOUR in sweep.recipe.series else ())


def _sweeps(recipe: Recipe, blocks: Sequence[Block], records: dict[str, ConditionRecord]) -> Iterator[Sweep]:
    askings: dict[tuple[object, ...], list[tuple[int | None, Block]]] = defaultdict(list)
    for block in blocks:
        if block.perturbation in _specs(recipe):
            record = records.get(block.condition)
            wording = record and content_key(record.wording, record.settings)
            askings[_name(block), block.readout, wording].append((record.seed if record else None, block))
    for members in askings.values():
        seeds: list[int | None] = [*dict.fromkeys(seed for seed, _ in members if seed is not None)]
        for seed in seeds or [None]:
            usable = [block for drawn, block in members if drawn in (None, seed)]
            by_spec = {block.perturbation: block for block in usable}
            held = next((r for r in (recipe, recipe.without_colour()) if set(_specs(r)) <= by_spec.keys()), None)
            if held:
                name = _name(usable[0]) + (f"+seed={seed}" if len(seeds) > 1 else "")
                doubts = [_AMBIGUOUS] if len(by_spec) < len(usable) else []
                settings = tuple(name.removeprefix(usable[0].prompt or "").split("+")[1:])
                own = [by_spec[spec] for spec in _specs(held)]
                yield Sweep(held, name, own, caveats=doubts, settings=settings, image_size=image_size_of(own[0]))


def _specs(recipe: Recipe) -> list[str | None]:
    return [perturbation.spec if perturbation else None for perturbation in recipe.perturbations]


def _name(block: Block) -> str:
    """The condition's name without its perturbation, and without what a folder adds to make it unique."""
    parts = block.condition.removeprefix(block.prompt or "").split("+")
    return "+".join([block.prompt or "", *(part for part in parts if "=" in part)])


def _named_apart(sweeps: list[Sweep]) -> list[Sweep]:
    several_readouts = len({sweep.blocks[0].readout for sweep in sweeps}) > 1
    several_sizes = len({sweep.image_size for sweep in sweeps}) > 1
    seen: Counter[str] = Counter()
    named = []
    for sweep in sweeps:
        name = sweep.condition if several_sizes else sweep.condition.replace(f"+size={sweep.image_size}", "")
        name += f"+{sweep.blocks[0].readout}" * several_readouts
        seen[name] += 1
        named.append(replace(sweep, condition=name if seen[name] == 1 else f"{name} ({seen[name]})"))
    return named
