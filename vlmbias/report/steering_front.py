"""A steering search: its candidates, their front, and what the winner did on the held-out half."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from vlmbias.prompts import NEUTRAL
from vlmbias.report.style import COLOURS, GREY, Look, legend, new_figure, percents, short, whisker
from vlmbias.report.tables import Column, Table
from vlmbias.steering import Search
from vlmbias.steering.record import Standing

_VERDICTS = {"steered": "steered", "too_costly": "too costly", "not_found": "no reliable steering"}


def verdict(search: Search) -> str:
    return _VERDICTS[search.proof.verdict] if search.proof else "not tested"


def front(search: Search) -> list[tuple[str, Standing]]:
    """The front from its most accurate member on, or under guidance the dial."""
    if search.guidance:
        return [(f"strength {point.strength:g}", point) for point in search.guidance.dial]
    standings = {NEUTRAL: search.neutral} | {candidate.name: candidate for candidate in search.candidates}
    return [(name, standings[name]) for name in search.front if name in standings]


def front_figure(observer: str, search: Search) -> Figure:
    """Shifts from neutral, since candidates that were dropped early saw fewer stimuli."""
    cue, has_bias = search.settings.toward, search.neutral.bias is not None

    def points(standings: Sequence[Standing]) -> tuple[list[float], list[float]]:
        rises = [standing.bias_shift if has_bias else standing.hits_shift for standing in standings]
        return percents([standing.accuracy_shift for standing in standings]), percents(rises)

    figure = new_figure(3.5)
    axes = figure.subplots()
    keys: dict[str, Any] = {}
    whole = [candidate for candidate in search.candidates if candidate.n >= search.neutral.n]
    early = [candidate for candidate in search.candidates if candidate.n < search.neutral.n]
    for name, own, fill in ("candidate", whole, "#8c8c8c"), ("candidate, dropped early", early, "white"):
        if own:
            keys[name] = axes.plot(*points(own), "o", color="#8c8c8c", markerfacecolor=fill, markersize=4)[0]
    members = [standing for _, standing in front(search)]
    line = "guidance, by strength" if search.guidance else "front"
    keys[line] = axes.plot(*points(members), color=COLOURS[0], marker="" if search.guidance else ".", markersize=4)[0]
    marks = [str(number) for number in range(1, len(members) + 1)]
    chosen: list[Standing] = [candidate for candidate in search.candidates if candidate.name == search.winner]
    if guidance := search.guidance:
        marks = [f"{point.strength:g}" * (point.strength % 1 == 0) for point in guidance.dial]
        chosen = [point for point in guidance.dial if point.strength == guidance.strength and search.winner]
    # Where strengths give the same answers, the weakest names the spot.
    spots = sorted((m for m in zip(marks, *points(members), strict=True) if m[0]), key=lambda m: -abs(float(m[0])))
    for spot, mark in {(x, y): mark for mark, x, y in spots}.items():
        axes.plot(*spot, ".", color=COLOURS[0], markersize=4)
        axes.annotate(mark.replace("-", "−"), spot, (5, 5), textcoords="offset points", color=COLOURS[0])
    if chosen:
        ring: Look = {"markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.2}
        keys["winner, search half"] = axes.plot(*points(chosen), "o", color=COLOURS[1], **ring)[0]
    if search.proof and search.winner:
        shift = search.proof.shift
        x, y = percents([shift.accuracy, shift.bias[cue] if has_bias else shift.hits[cue]])
        interval = (
            shift.reported_interval(cue) if has_bias else (shift.hits_source_interval or shift.hits_interval)[cue]
        )
        whisker(axes, "x", shift.reported_accuracy_interval, y, COLOURS[1])
        whisker(axes, "y", interval, x, COLOURS[1])
        keys["winner, held out"] = axes.plot(x, y, "D", color=COLOURS[1], zorder=4)[0]
    limit = -100 * search.settings.max_accuracy_drop
    keys["accuracy limit"] = axes.axvline(limit, color=GREY, linestyle=":", linewidth=0.9)
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=0)
    axes.axvline(0, color=GREY, linewidth=0.5, zorder=0)
    axes.margins(0.08)
    axes.set_xlabel("change in accuracy from neutral (points)")
    axes.set_ylabel(f"change in {short(cue, 20)} {'bias' if has_bias else 'hits'} (points)")
    scoring = ", calibrated" * search.settings.calibrated
    axes.set_title(short(f"{observer}, toward {cue}{scoring}: {verdict(search)}", 95))
    legend(figure, list(keys.values()), list(keys))
    return figure


def front_table(search: Search) -> Table:
    members = front(search)
    if search.guidance:
        strengths = [point.strength for point in search.guidance.dial]
        members = [m for m, s in zip(members, strengths, strict=True) if s % 0.5 == 0 or s == search.guidance.strength]
    cue, standings = search.settings.toward, [standing for _, standing in members]
    numbers = [] if search.guidance else [Column("number", list(range(1, len(members) + 1)), "count")]
    return Table.of(
        *numbers,
        Column("guidance" if search.guidance else "prompt", [name for name, _ in members]),
        Column("n", [s.n for s in standings], "count"),
        Column(f"{cue} bias (%)", [s.bias for s in standings], "percent"),
        Column("bias change", [s.bias_shift for s in standings], "points"),
        Column("accuracy (%)", [s.accuracy for s in standings], "percent"),
        Column("accuracy change", [s.accuracy_shift for s in standings], "points"),
    )


def held_out_table(searches: Sequence[tuple[str, Search]]) -> Table:
    """A row for each search that was tested. Bias is that of the cue that it steered toward."""
    records = []
    for observer, search in searches:
        if proof := search.proof:
            cue, pair, shift = search.settings.toward, proof.held_out, proof.shift
            tested = search.winner is not None
            records.append(
                [
                    ("search", f"{observer} {search.name}" + " (calibrated)" * search.settings.calibrated, "text"),
                    ("toward", cue, "text"),
                    ("verdict", verdict(search), "text"),
                    ("winner", search.winner or "none", "text"),
                    ("n", pair.neutral.n, "count"),
                    ("neutral bias (%)", pair.neutral.bias[cue], "percent"),
                    ("winner's bias (%)", pair.best.bias[cue] if tested else None, "percent"),
                    ("bias change", shift.bias[cue] if tested else None, "points"),
                    ("95% interval", shift.reported_interval(cue) if tested else None, "points"),
                    ("accuracy change", shift.accuracy if tested else None, "points"),
                    ("p", proof.p_value if tested else None, "p"),
                ]
            )
    return Table.of_records(records)
