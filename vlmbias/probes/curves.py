"""Accuracy relative to the reference, step by step."""

from collections.abc import Sequence

from vlmbias.probes.answers import Answers
from vlmbias.probes.results import Curve, Estimate, Step
from vlmbias.stimuli import Perturbation

_NONE = Estimate(value=None, interval=None)


def curve(answers: Answers, steps: Sequence[Perturbation], columns: list[int], *, sees: bool) -> Curve:
    """`sees` is whether the reference's answers follow the images. If not, nothing is relative to them."""

    def relative(own: list[int]) -> Estimate:
        return answers.relative(own) if sees else _NONE

    def step(level: float, column: int) -> Step:
        accuracy, kept = answers.accuracy(column), relative([column])
        return Step(
            level=level,
            accuracy=accuracy.value,
            accuracy_interval=accuracy.interval,
            relative=kept.value,
            interval=kept.interval,
        )

    mean = relative(columns)
    return Curve(
        perturbation=steps[0].kind,
        steps=[step(each.level, column) for each, column in zip(steps, columns, strict=True)],
        mean=mean.value,
        interval=mean.interval,
    )
