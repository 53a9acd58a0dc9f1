"""The race, the held-out test and the record take any condition: here filters, under the neutral prompt."""

from dataclasses import replace

import numpy as np
import pytest

import vlmbias
from tests.report.pages import chapters_of
from tests.steering.worlds import Listener
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.view import View
from vlmbias.steering import read_searches
from vlmbias.steering.steering import METHODS
from vlmbias.stimuli import load_stimuli
from vlmbias.stimuli.perturbations import parse_perturbations

FILTERS = parse_perturbations(["blur:1,2,3,20"])


class Filters:
    why_no_more = "there are no more filters."

    def __init__(self, neutral):
        self.conditions = {each.spec: replace(neutral, perturbation=each) for each in FILTERS}

    def propose(self, race, budget):
        return {} if len(race) else self.conditions


def steer_by_filter(session):
    session = replace(session, neutral=replace(session.neutral, is_reference=True))
    return session.prove(*session.search(Filters(session.neutral), session.key()))


class Squinter(Listener):
    """Deaf to prompts. It leans to the texture, as `Listener` does, once a blur has dimmed the white corner."""

    def __init__(self):
        super().__init__()
        self.sizes = set()

    def _logp(self, image, text):
        self.sizes.add(image.size)
        is_dimmed = max(image.getpixel((0, 0))) < 128
        centre = image.crop((image.width // 2, image.height // 2, image.width, image.height))
        return super()._logp(centre, "pattern" if is_dimmed else "")


@pytest.fixture(scope="module")
def marked(images, tmp_path_factory):
    """The plain images, larger, and with a white top left corner."""
    folder = tmp_path_factory.mktemp("marked")
    for stimulus in load_stimuli(images).stimuli:
        image = stimulus.image().resize((32, 32))
        image.paste("white", (0, 0, 2, 2))
        image.save(folder / stimulus.id)
    return folder


def steer(observer, stimuli, out, method="filter"):
    return vlmbias.steer(observer, stimuli, toward="texture", readout="label", method=method, budget=6, out=out)


def test_filters_are_raced_and_the_winner_is_tested_on_the_held_out_half(marked, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "filter", steer_by_filter)
    observer = Squinter()
    found = steer(observer, marked, tmp_path)
    assert (found.verdict, found.winner, found.look, found.prompt_file) == ("steered", "blur:20", 1, None)
    assert (found.neutral.perturbation, found.best.perturbation) == (None, "blur:20")
    assert {candidate.name for candidate in found.ranking if candidate.gain} == {"blur:20"}
    assert observer.sizes == {(224, 224)}
    assert found.warnings[0].message == "Only 4 of 6 candidates were tried: there are no more filters."

    held_out = [s for s in load_stimuli(marked).stimuli if s.id in found.search.halves.held_out]
    for result, lean in (found.neutral, 0), (found.best, 0.6):
        texture_hits = 0
        for stimulus in held_out:
            shape, texture, copy = stimulus.image().getpixel((16, 16))
            scores = np.random.default_rng((shape, texture, copy)).normal(0, 0.8, 5)
            scores[[shape, texture]] += 4 - lean, 4 + lean
            texture_hits += scores.argmax() == texture
        assert (result.n, result.hits["texture"]) == (60, texture_hits)

    again = steer(Squinter(), marked, tmp_path)
    assert (again.trials_computed, again.search, read_searches(tmp_path)) == (0, found.search, (found.search,))
    assert "Steering" in [title for _, title in vlmbias.write_report(found, tmp_path / "r.html", gallery=0).sections]
    assert [row.block.perturbation for row in chapters_of(found)[0].rows] == [None, found.winner]
    # A filter is no prompt, so guidance makes a search of its own.
    assert found.search.name not in steer(Squinter(), marked, tmp_path, "guidance").guidance.searches


def test_filters_may_not_race_a_neutral_of_another_size(marked, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "filter", lambda session: session.search(Filters(session.neutral), session.key()))
    with pytest.raises(ValueError, match="their reference"):
        steer(Squinter(), marked, tmp_path)


class Pushable(Listener):
    """Deaf to prompts. It leans to the texture under an intervention of strength 2."""

    def _under(self, intervention):
        def call(intervention, name, *arguments):
            images, questions = arguments
            text = "pattern" if intervention.strength == 2 else ""
            return getattr(self, name)(images, [replace(question, text=text) for question in questions])

        return View(self, intervention, call)


def test_interventions_are_raced_in_the_same_way(images, tmp_path, monkeypatch):
    dial = [Intervention("vector", {Site("vision.0", "image"): [1.0]}, strength) for strength in (1, 2, 3)]

    def steer_by_dial(session):
        proposer = Filters(session.neutral)
        proposer.conditions = {each.name: replace(session.neutral, intervention=each) for each in dial}
        return session.prove(*session.search(proposer, session.key()))

    monkeypatch.setitem(METHODS, "dial", steer_by_dial)
    found = steer(Pushable(), images, tmp_path, "dial")
    assert (found.verdict, found.winner, found.best.condition) == ("steered", dial[1].name, f"neutral+{dial[1].name}")
    assert {candidate.name for candidate in found.ranking if candidate.gain} == {dial[1].name}
    assert steer(Pushable(), images, tmp_path, "dial").trials_computed == 0
