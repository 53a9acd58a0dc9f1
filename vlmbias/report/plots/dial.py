"""A learned intervention on the held-out half: its dial, and the controls beside it."""

from matplotlib.figure import Figure

from vlmbias.formats import percent, whole
from vlmbias.report.plots.steering import verdict_of
from vlmbias.report.plots.style import (
    COLOURS,
    Look,
    bias_or_accuracy,
    panel_title,
    panels_for,
    percent_axis,
    percents,
    set_title,
    side_by_side,
    whisker,
    with_legend,
)
from vlmbias.report.result_tables import cue_accuracy_columns
from vlmbias.report.tables import Column, Table
from vlmbias.steering.record import CONTROLS, Checks, Learned, Search


def dial_figure(observer: str, search: Search, learned: Learned, checks: Checks) -> Figure:
    """The wanted cue's bias beside accuracy, or accuracy alone if there is no bias."""
    cues = panels_for([point.result for point in checks.dial], search.settings.toward)
    figure, panels = side_by_side(len(cues), 2.9)
    strengths = [point.strength for point in checks.dial]
    for axes, cue in zip(panels, cues, strict=True):
        values, intervals = zip(*(bias_or_accuracy(point.result, cue) for point in checks.dial), strict=True)
        handles = axes.plot(strengths, percents(values), "o-", color=COLOURS[0], markersize=4, label="learned")
        for strength, interval in zip(strengths, intervals, strict=True):
            whisker(axes, "y", interval, strength, COLOURS[0])
        ring: Look = {"markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.2, "color": COLOURS[0]}
        chosen = percents([values[strengths.index(learned.strength)]])
        handles += axes.plot(learned.strength, chosen, "o", **ring, label="chosen strength")
        random = percents([bias_or_accuracy(checks.controls["random"], cue)[0]])
        handles += axes.plot(learned.strength, random, "x", color=COLOURS[1], label=CONTROLS["random"])
        if prompt := checks.controls.get("best_prompt"):
            (level,) = percents([bias_or_accuracy(prompt, cue)[0]])
            handles.append(axes.axhline(level, color=COLOURS[2], linestyle="--", linewidth=0.9, label="best prompt"))
        axes.set_xticks(strengths, [f"{strength:g}" for strength in strengths])
        axes.set_xlabel("strength")
        axes.grid(axis="y")
        percent_axis(axes, "y", panel_title(cue))
    set_title(figure, f"{observer}, {search.settings.method} toward {search.settings.toward}: {verdict_of(search)}")
    return with_legend(figure, handles)


def checks_table(search: Search, checks: Checks) -> Table:
    named = {f"strength {point.strength:g}": point.result for point in checks.dial}
    titles = CONTROLS | {"best_prompt": f"best prompt: {checks.best_prompt}"}
    named |= {title: checks.controls[name] for name, title in titles.items() if name in checks.controls}
    if pair := checks.side_effects:
        named |= {f"{checks.side_effects_on}: neutral": pair.neutral, f"{checks.side_effects_on}: winner": pair.best}
    cue, results = search.settings.toward, list(named.values())
    return Table.of(
        Column("condition", list(named)),
        Column("n", [result.n for result in results], whole),
        Column(f"{cue} bias (%)", [result.bias.get(cue) for result in results], percent),
        Column("95% interval", [r.reported_interval(cue) if cue in r.cues else None for r in results], percent),
        Column("corrected bias (%)", [result.corrected_bias.get(cue) for result in results], percent),
        Column("accuracy (%)", [result.accuracy for result in results], percent),
        *cue_accuracy_columns(results),
    )


def method_of(search: Search, learned: Learned) -> str:
    """For a paper's methods."""
    stimuli = f"learned on {learned.learned_on:,} stimuli and chosen on {learned.validated_on:,} others"
    if learned.validated_on == len(search.halves.search):
        stimuli = f"chosen on {learned.validated_on:,} stimuli"
    return f"{search.settings.method} ({learned.setting}) at strength {learned.strength:g}, {stimuli}"
