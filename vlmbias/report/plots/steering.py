"""A steering search: its candidates, their front, and what the winner did on the held-out half."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from vlmbias.formats import p_text, percent, points, whole
from vlmbias.prompts import NEUTRAL
from vlmbias.report.plots.style import COLOURS, GREY, Look, new_figure, percents, set_title, short, whisker, with_legend
from vlmbias.report.tables import Column, Table
from vlmbias.steering import Search
from vlmbias.steering.record import Standing

_VERDICTS = {"steered": "steered", "too_costly": "too costly", "not_found": "no reliable steering"}


def verdict_of(search: Search) -> str:
    return _VERDICTS[search.proof.verdict] if search.proof else "not tested"


def _front(search: Search) -> list[tuple[str, Standing]]:
    """The front, from its most accurate member on."""
    standings = {NEUTRAL: search.neutral} | {candidate.name: candidate for candidate in search.candidates}
    titles = {candidate.name: candidate.title for candidate in search.candidates}
    return [(titles.get(name, name), standings[name]) for name in search.front if name in standings]


def front_figure(observer: str, search: Search) -> Figure:
    """Shifts from neutral, since candidates that were dropped early saw fewer stimuli."""
    cue, has_bias = search.settings.toward, search.neutral.bias is not None

    def shifts(standings: Sequence[Standing]) -> tuple[list[float], list[float]]:
        rises = [standing.bias_shift if has_bias else standing.hits_shift for standing in standings]
        return percents([standing.accuracy_shift for standing in standings]), percents(rises)

    figure = new_figure(3.5)
    axes = figure.subplots()
    handles = []
    whole = [candidate for candidate in search.candidates if candidate.n >= search.neutral.n]
    early = [candidate for candidate in search.candidates if candidate.n < search.neutral.n]
    for name, own, fill in ("candidate", whole, "#8c8c8c"), ("candidate, dropped early", early, "white"):
        if own:
            handles += axes.plot(*shifts(own), "o", color="#8c8c8c", markerfacecolor=fill, markersize=4, label=name)
    members: Sequence[Standing]
    chosen: Sequence[Standing]
    if guidance := search.guidance:
        members, line, marker = guidance.dial, "guidance, by strength", ""
        marks = [f"{point.strength:g}" if point.strength.is_integer() else "" for point in guidance.dial]
        chosen = [point for point in guidance.dial if point.strength == guidance.strength and search.winner]
    else:
        members, line, marker = [standing for _, standing in _front(search)], "front", "."
        marks = [str(number) for number in range(1, len(members) + 1)]
        chosen = [candidate for candidate in search.candidates if candidate.name == search.winner]
    handles += axes.plot(*shifts(members), color=COLOURS[0], marker=marker, markersize=4, label=line)
    # Where strengths give the same answers, the weakest names the spot.
    spots = sorted((m for m in zip(marks, *shifts(members), strict=True) if m[0]), key=lambda m: -abs(float(m[0])))
    for spot, mark in {(x, y): mark for mark, x, y in spots}.items():
        axes.plot(*spot, ".", color=COLOURS[0], markersize=4)
        axes.annotate(mark.replace("-", "−"), spot, (5, 5), textcoords="offset points", color=COLOURS[0])
    if chosen:
        ring: Look = {"markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.2}
        handles += axes.plot(*shifts(chosen), "o", color=COLOURS[1], **ring, label="winner, search half")
    if search.proof and search.winner:
        shift = search.proof.shift
        x, y = percents([shift.accuracy, shift.bias[cue] if has_bias else shift.hits[cue]])
        interval = (
            shift.reported_interval(cue) if has_bias else (shift.hits_source_interval or shift.hits_interval)[cue]
        )
        whisker(axes, "x", shift.reported_accuracy_interval, y, COLOURS[1])
        whisker(axes, "y", interval, x, COLOURS[1])
        handles += axes.plot(x, y, "D", color=COLOURS[1], zorder=4, label="winner, held out")
    limit = -100 * search.settings.max_accuracy_drop
    handles.append(axes.axvline(limit, color=GREY, linestyle=":", linewidth=0.9, label="accuracy limit"))
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=0)
    axes.axvline(0, color=GREY, linewidth=0.5, zorder=0)
    axes.margins(0.08)
    axes.set_xlabel("change in accuracy from neutral (points)")
    axes.set_ylabel(f"change in {short(cue, 20)} {'bias' if has_bias else 'hits'} (points)")
    scoring = ", calibrated" if search.settings.calibrated else ""
    set_title(figure, f"{observer}, toward {cue}{scoring}: {verdict_of(search)}")
    return with_legend(figure, handles)


def front_table(search: Search) -> Table:
    """The front, or under guidance the dial."""
    standings: Sequence[Standing]
    if search.guidance:
        standings = search.guidance.listed_points
        names = [Column("guidance", [f"strength {point.strength:g}" for point in standings])]
    else:
        standings = [standing for _, standing in _front(search)]
        numbers = Column("number", list(range(1, len(standings) + 1)), whole)
        names = [numbers, Column("candidate" if search.learned else "prompt", [name for name, _ in _front(search)])]
    return Table.of(
        *names,
        Column("n", [s.n for s in standings], whole),
        Column(f"{search.settings.toward} bias (%)", [s.bias for s in standings], percent),
        Column("bias change", [s.bias_shift for s in standings], points),
        Column("accuracy (%)", [s.accuracy for s in standings], percent),
        Column("accuracy change", [s.accuracy_shift for s in standings], points),
    )


def held_out_table(searches: Sequence[tuple[str, Search]]) -> Table:
    """A row for each search that was tested. Bias is that of the cue that it steered toward."""
    records = []
    for observer, search in searches:
        if proof := search.proof:
            cue, pair, shift = search.settings.toward, proof.held_out, proof.shift
            tested, scoring = search.winner is not None, " (calibrated)" if search.settings.calibrated else ""
            records.append(
                [
                    ("search", f"{observer} {search.name}{scoring}"),
                    ("toward", cue),
                    ("verdict", verdict_of(search)),
                    ("winner", search.winner_title or "none"),
                    ("n", pair.neutral.n, whole),
                    ("neutral bias (%)", pair.neutral.bias[cue], percent),
                    ("winner's bias (%)", pair.best.bias[cue] if tested else None, percent),
                    ("bias change", shift.bias[cue] if tested else None, points),
                    ("95% interval", shift.reported_interval(cue) if tested else None, points),
                    ("winner's corrected bias (%)", pair.best.corrected_bias[cue] if tested else None, percent),
                    ("cue's accuracy change", shift.hits[cue] if tested else None, points),
                    ("accuracy change", shift.accuracy if tested else None, points),
                    ("p", proof.p_value if tested else None, p_text),
                ]
            )
    return Table.of_records(records)
