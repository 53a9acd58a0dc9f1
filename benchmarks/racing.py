"""Racing against scoring every candidate on the whole search half, and against the plain loop.

    python benchmarks/racing.py --stimuli cue-conflict --toward texture --readout label --limit 320

The race starts with an empty feature cache, so its time includes encoding every image. The plain loop runs the whole
model for each image and prompt. It is timed on a few trials and scaled. Loading the model is not counted in either.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from vlmbias.experiment import Experiment
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI
from vlmbias.readouts import Ask
from vlmbias.steering.evolve import Evolver
from vlmbias.steering.goal import Goal
from vlmbias.steering.halves import Half, form_of
from vlmbias.steering.phrases import phrases_for
from vlmbias.steering.racing import Race
from vlmbias.steering.search import run_search
from vlmbias.steering.split import split_stimuli
from vlmbias.stimuli import load_stimuli, read_image

PLAIN_TRIALS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--stimuli", default=DEFAULT_STIMULI)
    parser.add_argument("--toward", help="by default the last cue")
    parser.add_argument("--readout")
    parser.add_argument("--limit", type=int, help="as for steer: the search half has half as many")
    parser.add_argument("--split", choices=["sources", "strict"], help="as for steer")
    parser.add_argument("--budget", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for a machine that is busy")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the trials")
    args = parser.parse_args()
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists, and trials that are there would spoil the timing")
    stimuli = load_stimuli(args.stimuli)
    toward = args.toward or stimuli.cues[-1]
    split = split_stimuli(stimuli, args.split, args.limit, args.seed)
    size, goal = len(split.search), Goal(stimuli.cues.index(toward), max_drop=0.03)
    clock = time.process_time if args.cpu_time else time.perf_counter

    def timed(work: Callable[[], object]) -> float:
        started = clock()
        work()
        return clock() - started

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VLMBIAS_CACHE"] = f"{scratch}/cache"
        with Experiment(args.model, stimuli, readout=args.readout, out=args.keep or f"{scratch}/raced") as experiment:
            form, half = form_of(experiment), Half(experiment, split.search)
            Half(experiment, split.held_out).blocks([form.neutral], 1)
            race = Race(half.ask, size, form.neutral, goal)
            proposer = Evolver(form, phrases_for(stimuli, toward), args.seed)
            racing_time = timed(lambda: run_search(proposer, race, args.budget))
            wordings = {candidate.name: candidate.wording for candidate in race.ranking}
            neutral, *answers = half.ask([form.neutral, *wordings.values()], size)
        with Experiment(args.model, stimuli, readout=args.readout, out=f"{scratch}/plain", plain=True) as experiment:
            Half(experiment, split.held_out).blocks([form.neutral], 1)
            pairs = list(zip(wordings.values(), split.search, strict=False))[:PLAIN_TRIALS]
            per_trial = timed(lambda: [experiment.readout.read([read_image(s.path)], [Ask(w)]) for w, s in pairs])
            per_trial /= len(pairs)

    standings = {name: goal.standing(neutral, own) for name, own in zip(wordings, answers, strict=True)}
    best = max((name for name in standings if standings[name].eligible), key=lambda n: standings[n].gain, default=None)
    everything = (len(wordings) + 1) * size
    print(f"{len(wordings)} candidates and neutral, {size} stimuli, toward {toward}")
    print(f"trials: {race.trials} of {everything} ({race.trials / everything:.1%})")
    for how, name in (("racing", race.winner and race.winner.name), ("scoring all", best)):
        s = standings[name] if name else goal.standing(neutral, neutral)
        figures = (
            f"gain {100 * s.gain:+.1f}, bias {100 * (s.bias_shift or 0):+.1f}, accuracy {100 * s.accuracy_shift:+.1f}"
        )
        print(f"{how}: {figures}: {name or 'neutral'}")
    plain_time = per_trial * everything
    print(f"racing: {racing_time:.0f} s; plain loop: {per_trial:.2f} s a trial, so {plain_time:.0f} s")
    print(f"speed-up: {plain_time / racing_time:.1f}x")


if __name__ == "__main__":
    main()
