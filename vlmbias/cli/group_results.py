"""The tests of `--by`, as tables for the terminal."""

from collections.abc import Sequence

from vlmbias.analysis.result import Contrast, FactorEffect, GroupDifference
from vlmbias.cli.output import print_fitted, print_warnings, print_wrapped, say
from vlmbias.formats import UNDEFINED, counted, p_text, points
from vlmbias.scoring import Comparisons, row_names
from vlmbias.trials import Block

_MOST_SHOWN = 30
_LEVEL = 0.05


def print_factor_effects(effects: Sequence[FactorEffect], blocks: Sequence[Block]) -> None:
    names = {(b.location, b.model, b.condition): name for b, name in zip(blocks, row_names(blocks), strict=True)}
    _print_differences("difference", [(names[e.location, e.model, e.condition], e) for e in effects])


def print_comparisons_by_group(found: Comparisons) -> None:
    print_factor_effects(found.factors, found.results.blocks)
    if not found.rows:
        print_warnings([(name, result.warnings) for name, result in zip(found.names, found.results, strict=True)])
    if not found.factors:
        print_wrapped(f"No groups of {found.by} could be tested against each other.", style="dim")
    if not found.groups:
        return

    def name(first: str, second: str) -> str:
        return (
            "second − first"
            if len(found.names) == 2
            else f"{found.names.index(second) + 1} − {found.names.index(first) + 1}"
        )

    cells = [
        [
            f"{name(pair.first, pair.second)} [{pair.group or 'blank'}]",
            pair.n,
            points(pair.difference[pair.cue]),
            points(pair.reported_interval(pair.cue)),
            p_text(pair.p_holm if len(pair.difference) > 1 else None),
            points(pair.accuracy_difference),
            p_text(pair.accuracy_p_holm),
        ]
        for pair in found.groups
    ]
    say()
    print_fitted(
        ["within groups", "n", f"{found[0].cue} bias", "95% interval", "p (Holm)", "accuracy", "p (Holm)"], cells
    )
    _print_differences("interaction", [(name(each.first, each.second), each) for each in found.interactions])


def _print_differences(title: str, named: Sequence[tuple[str, GroupDifference]]) -> None:
    """Of very many, only the reliable ones."""
    if not named:
        return
    first, shown = named[0][1], named
    if len(named) > _MOST_SHOWN:
        shown = [(name, each) for name, each in named if _is_reliable(each.bias or each.accuracy)]
    cells = [
        [
            f"{name} [{' to '.join(group or 'blank' for group in each.groups)}]",
            *contrast_cells(each.bias),
            *contrast_cells(each.accuracy)[:: 2 if any(own.bias for _, own in shown) else 1],
        ]
        for name, each in shown
    ]
    say()
    if cells:
        accuracy = ["accuracy", "95% interval", "p (Holm)"][:: 2 if any(each.bias for _, each in shown) else 1]
        print_fitted([title, f"{first.cue} bias", "95% interval", "p (Holm)", *accuracy], cells)
    notes = [f"Changes from one {first.by} to another, in points."]
    knows_sources = all(each.knows_sources for _, each in named)
    notes.append(
        "The test allows for shared source images." if knows_sources else "The test takes the stimuli as independent."
    )
    if rest := len(named) - len(shown):
        notes.append(f"Only --json has {counted(rest, 'pair')} with no reliable {title}.")
    print_wrapped(" ".join(notes), style="dim")


def contrast_cells(contrast: Contrast | None) -> list[str]:
    """Its difference, interval and corrected p-value."""
    if contrast is None:
        return [UNDEFINED] * 3
    return [points(contrast.difference), points(contrast.interval), p_text(contrast.p_holm)]


def _is_reliable(contrast: Contrast | None) -> bool:
    return contrast is not None and contrast.p_holm is not None and contrast.p_holm < _LEVEL
