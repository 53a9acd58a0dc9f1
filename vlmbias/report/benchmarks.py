"""The benchmarks among a report's inputs, gathered into one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.model_vs_human import Benchmark
from vlmbias.model_vs_human.ranking import ranked
from vlmbias.model_vs_human.stored import holds_benchmark, stored_benchmark
from vlmbias.public_names import public_names
from vlmbias.report.layout import Layout
from vlmbias.stimuli.benchmark_sets import benchmark_sets, chosen_sets
from vlmbias.storage.files import user_path


def is_benchmark(given: object) -> bool:
    return isinstance(given, Benchmark) or (isinstance(given, str | Path) and holds_benchmark(user_path(given)))


def gather_benchmarks(
    inputs: Sequence[tuple[Benchmark | str | Path, str]],
    layout: Layout,
    *,
    calibrate: bool,
    reparse: bool,
    reference: bool,
) -> tuple[Benchmark, set[str]]:
    """Each input comes with the user's name for it, or a blank. Also returns the names that the layout may use."""
    loaded = [(_loaded(given, calibrate, reparse), name) for given, name in inputs]
    for found, name in loaded:
        if name and len(own := sorted({str(result.model) for result in found})) > 1:
            raise InputError(f"--name {name} would stand for several models: {listed(own)}. Name them in a --layout.")
    models = public_names(result.model or "" for found, _ in loaded for result in found)
    locations = public_names(result.location for found, _ in loaded for result in found)
    shorts = {model: public.rpartition("/")[2] for model, public in models.items()}
    if len(set(shorts.values())) < len(shorts):
        shorts = models

    def called(model: str | None, given: str) -> str:
        aliases = [model or "", shorts[model or ""]]
        return given or next((layout.names[each] for each in aliases if each in layout.names), aliases[1])

    results, published = ranked(
        [
            result.model_copy(update={"model": called(result.model, name), "source": locations[result.location]})
            for found, name in loaded
            for result in found
        ]
    )
    if not reference:
        results, published = tuple(result.model_copy(update={"rank": None}) for result in results), ()
    blocks = tuple(
        replace(block, model=called(block.model, name), location=locations[block.location])
        for found, name in loaded
        for block in found.blocks
    )
    everyone = sorted((found.people for found, _ in loaded), key=lambda own: -len(own.sets))
    sets = {name: own.sets[name] for name in benchmark_sets() for own in everyone if name in own.sets}
    bias = next((own.cue_conflict for own in everyone if own.cue_conflict), None)
    people = everyone[0].model_copy(update={"sets": sets, "cue_conflict": bias})
    return Benchmark(results, blocks, people, published), {*shorts, *shorts.values()}


def _loaded(given: Benchmark | str | Path, calibrate: bool, reparse: bool) -> Benchmark:
    if not isinstance(given, Benchmark):
        return stored_benchmark(
            [user_path(given)], chosen_sets([]), calibrate=calibrate, reparse=reparse, may_download=False
        )
    if reparse or (calibrate and not all(result.calibrated for result in given)):
        raise InputError("What `benchmark` returned is scored already. To calibrate or reparse it, give its folder.")
    return given
