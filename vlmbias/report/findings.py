"""What a chapter found, in a few plain sentences."""

from collections.abc import Iterator, Sequence

from vlmbias.analysis.notes import headline_name
from vlmbias.analysis.result import headline
from vlmbias.formats import counted, listed, p_text, percent, points
from vlmbias.report.inference import Factor, Inference
from vlmbias.report.plots.steering import verdict_of
from vlmbias.report.rows import Row
from vlmbias.steering import Search

_LEVEL = 0.05
_MOST_TOLD = 3


def findings(inference: Inference) -> list[str]:
    chapter = inference.chapter
    what = headline_name(chapter.cues)
    sentences = [*_figures(inference.rows, what), *_series(inference, what), *_pairs(inference, what)]
    sentences += _ranking(inference, what)
    for factor in inference.factors:
        sentences += _factor(factor, inference.layout.called(factor.by), what)
    if not chapter.known:
        sentences += _interference(inference.rows)
    sentences += [sentence for observer, search in chapter.searches for sentence in _search(observer, search)]
    if doubtful := [row.name for row in chapter.rows if row.result.warnings]:
        sentences.append(f"Mind the warnings on {listed(doubtful, _MOST_TOLD)}. The summary gives each below its row.")
    return sentences


def _figure(row: Row) -> str:
    return f"{percent(headline(row.result))}%"


def _change(value: float | None) -> str:
    return points(value).replace("-", "−")


def _p(value: float | None) -> str:
    return f"p {text.replace('<', '< ')}" if (text := p_text(value)).startswith("<") else f"p = {text}"


def _is_reliable(p_value: float | None) -> bool:
    return p_value is not None and p_value < _LEVEL


def _figures(rows: Sequence[Row], what: str) -> Iterator[str]:
    known = sorted((row for row in rows if headline(row.result) is not None), key=lambda r: headline(r.result) or 0)
    if len(known) == 1:
        result = known[0].result
        accuracy = f", at an accuracy of {percent(result.accuracy)}%" if len(result.cues) > 1 else ""
        interval = f"95% interval {percent(result.headline_interval)}"
        yield f"The {what} of {known[0].name} is {_figure(known[0])} ({interval}){accuracy}."
    elif known:
        low, high = known[0], known[-1]
        yield f"The {what} ranges from {_figure(low)} for {low.name} to {_figure(high)} for {high.name}."
    if without := [row.name for row in rows if row not in known]:
        yield f"No bias is given for {listed(without, _MOST_TOLD)}, since the answers may not follow the images."


def _series(inference: Inference, what: str) -> Iterator[str]:
    if not (series := inference.series):
        return
    value = inference.layout.called(series.against)
    for name, line in list(series.lines.items())[:_MOST_TOLD]:
        if len(known := [(level, row) for level, row in line.items() if headline(row.result) is not None]) > 1:
            (start, first), (end, last) = known[0], known[-1]
            change = f"of {name} goes from {_figure(first)} to {_figure(last)}"
            if first.block.model != last.block.model:
                change = f"goes from {_figure(first)} for {first.name} to {_figure(last)} for {last.name}"
            yield f"From {value} {start} to {end}, the {what} {change}."


def _pairs(inference: Inference, what: str) -> Iterator[str]:
    tested = [(first, second, shift) for first, second, shift in inference.pairs if shift.p_holm is not None]
    if len(tested) == 1:
        first, second, shift = tested[0]
        verdict = "differ" if _is_reliable(shift.p_holm) else "do not differ reliably"
        yield f"{first.name} and {second.name} {verdict} in {what} ({_p(shift.p_holm)})."
    elif tested:
        count = sum(_is_reliable(shift.p_holm) for *_, shift in tested)
        yield f"The {what} differs reliably in {count or 'none'} of the {len(tested)} pairs that were tested."


def _ranking(inference: Inference, what: str) -> Iterator[str]:
    tested = [(row, r.baseline, r.shift) for row, r in inference.ranking if r.shift and r.shift.p_holm is not None]
    reliable = sorted((t for t in tested if _is_reliable(t[2].p_holm)), key=lambda t: -abs(headline(t[2]) or 0))
    if len(inference.pairs) > 1 and tested and not reliable:
        yield f"None of the {counted(len(tested), 'row')} with a baseline differs reliably from it."
    for row, baseline, shift in reliable[:_MOST_TOLD] if len(inference.pairs) > 1 else ():
        start = inference.layout.called(baseline or "")
        change = f"{_change(headline(shift))} points ({_p(shift.p_holm)})"
        yield f"Against {start}, the {what} of {row.name} changes by {change}."


def _factor(factor: Factor, by: str, what: str) -> Iterator[str]:
    contrasts = [(row, e, e.bias if len(row.result.cues) > 1 else e.accuracy) for row, e in factor.effects]
    tested = [(row, effect, own) for row, effect, own in contrasts if own and own.p_holm is not None]
    reliable = sorted((each for each in tested if _is_reliable(each[2].p_holm)), key=lambda t: -abs(t[2].difference))
    if tested and not reliable:
        yield f"No reliable effect of {by} on the {what} was found."
    for row, effect, own in reliable[:_MOST_TOLD]:
        yield (
            f"From {by} {effect.groups[0] or 'blank'} to {effect.groups[1] or 'blank'}, the {what} of {row.name} "
            f"changes by {_change(own.difference)} points ({_p(own.p_holm)})."
        )


def _interference(rows: Sequence[Row]) -> Iterator[str]:
    for row in [row for row in rows if row.result.controls][:_MOST_TOLD]:
        control = row.result.controls[0]
        for cue, cost in list(control.interference.items())[:1]:
            if cost and cost.p_value is not None:
                yield (
                    f"On the {control.kind} stimuli {row.name} is right {percent(control.accuracy)}% of the time. A "
                    f"conflict changes its {cue} answers by {_change(-cost.difference)} points ({_p(cost.p_value)})."
                )


def _search(observer: str, search: Search) -> Iterator[str]:
    if not (proof := search.proof):
        return
    cue = search.settings.toward
    before, after = proof.held_out.neutral.bias[cue], proof.held_out.best.bias[cue]
    sentence = f"The search {search.name} on {observer} has the verdict “{verdict_of(search)}”"
    if search.winner and before is not None and after is not None:
        sentence += f": its winner takes the held-out {cue} bias from {percent(before)}% to {percent(after)}%"
        sentence += f" ({_p(proof.p_value)})"
    yield f"{sentence}."
