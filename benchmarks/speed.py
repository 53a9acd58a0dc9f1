"""Time the plain loop, vLLM called directly and vlmbias on the same model, dtype, pixels and stimuli.

Each time leaves out loading the model. That of vlmbias holds all else that `measure` does: reading the images, finding
the lead-in, checking the fast path and writing the run folder. For letters the plain loop costs the same for every
trial, so it runs on a part of the trials, and the answers are compared on that part. Captions differ in length, so
there both run on all.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from vlmbias.cli.output import print_table
from vlmbias.experiment import Condition, Experiment
from vlmbias.observers.chat import ChatFormat
from vlmbias.observers.devices import choose_device, choose_dtype
from vlmbias.options import DEFAULT_MODEL
from vlmbias.parsing import parse_answer
from vlmbias.prompts import resolve_prompts
from vlmbias.stimuli import load_stimuli, read_image

CAPTION_TOKENS = 64


class Bench:
    def __init__(self, arguments, scratch):
        self.arguments, self.scratch = arguments, scratch
        self.device = choose_device("auto")
        self.dtype = choose_dtype(arguments.dtype, self.device)
        self.model = AutoModelForImageTextToText.from_pretrained(arguments.model, dtype=self.dtype).to(self.device)
        self.processor = AutoProcessor.from_pretrained(arguments.model)
        self.chat = ChatFormat(self.processor)
        self.set = load_stimuli(arguments.stimuli)

    def plain_reply(self, stimulus, text, max_tokens):
        image, prompt = read_image(stimulus.path), self.chat.prompt(text)
        inputs = self.processor(
            text=[prompt],
            images=[[image]],
            return_tensors="pt",
            add_special_tokens=self.chat.adds_special_tokens(prompt),
            **self.chat.image_options(image),
        ).to(self.device, self.model.dtype)
        output = self.model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
        return self.processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    def plain_loop(self, pairs, readout):
        """Seconds for a trial, and the answer for each pair of a stimulus and a prompt."""
        answers, started = {}, time.perf_counter()
        for stimulus, prompt in pairs:
            wording = prompt.wording(readout)
            if readout == "caption":
                answer = self.plain_reply(stimulus, wording.instruction, CAPTION_TOKENS).strip()
            else:
                reply = self.plain_reply(stimulus, wording.with_options(self.set.labels), 8)
                answer = parse_answer(reply, self.set.labels)
            answers[stimulus.id, prompt.name] = answer
        return (time.perf_counter() - started) / len(pairs), answers

    def vlmbias(self, stimuli, prompts, readout, name):
        """The same. Calls with one name share a cache and a run folder, as two commands of one user do."""
        os.environ["VLMBIAS_CACHE"] = str(self.scratch / name / "cache")
        options = {"embedder": self.arguments.embedder, "max_tokens": CAPTION_TOKENS} if readout == "caption" else {}
        out = self.scratch / name / "run"
        with Experiment((self.model, self.processor), self.set, readout=readout, out=out, **options) as experiment:
            experiment.load()
            started = time.perf_counter()
            blocks = experiment.run([Condition(prompt, orders=1) for prompt in prompts], stimuli)
            seconds = time.perf_counter() - started
        column = "response" if readout == "caption" else "pred_label"
        answers = {(i, b.prompt): a.strip() for b in blocks for i, a in b.trials[["id", column]].to_numpy()}
        return seconds / len(answers), answers

    def vllm(self, stimuli, prompts):
        """In a process of its own, and in another environment unless this one has vLLM."""
        request = {
            "model": self.arguments.model,
            "dtype": self.dtype,
            "device": self.device.type,
            "images": [str(stimulus.path) for stimulus in stimuli],
            "texts": [prompt.wording("letter").with_options(self.set.labels) for prompt in prompts],
            "options": len(self.set.labels),
            "lead_in": json.loads((self.scratch / "many" / "run" / "run.json").read_text())["answer_prefix"],
        }
        file = self.scratch / "vllm.json"
        file.write_text(json.dumps(request))
        script = Path(__file__).with_name("vllm_timed.py")
        python = [sys.executable]
        if not find_spec("vllm"):
            python = ["sh", "-c", '. "$0/env.sh" && exec python "$@"', self.arguments.vllm_env]
        subprocess.run([*python, script, file], check=True)
        reply = json.loads(file.read_text())
        answers = {
            (stimulus.id, prompt.name): parse_answer(letter, self.set.labels)
            for stimulus, row in zip(stimuli, reply["letters"], strict=True)
            for prompt, letter in zip(prompts, row, strict=True)
        }
        return reply["seconds"] / len(answers), answers


def row(work, plain, other):
    shared = plain[1].keys() & other[1].keys()
    same = sum(plain[1][key] == other[1][key] for key in shared)
    cells = work, len(other[1]), f"{plain[0]:.3f}", f"{other[0]:.3f}", f"{plain[0] / other[0]:.2f}x"
    return *cells, f"{same} of {len(shared)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--stimuli", default="cue-conflict")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--images", type=int, default=128, help="for one prompt; the other rows take a part of them")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--vllm-env", help="a folder whose env.sh activates vLLM, if this environment has none")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        stimuli = bench.set.sample(arguments.images)
        quarter, eighth = (stimuli[: max(len(stimuli) // n, 1)] for n in (4, 8))
        neutral, new = resolve_prompts(["neutral", "shape"])
        sixteen = resolve_prompts(sets=["synonyms"])[:16]
        bench.plain_loop([(stimuli[0], neutral)], "letter")  # warms up the kernels

        rows = []
        for work, shown, prompts, readout, name in (
            ("1 prompt, cold cache", stimuli, [neutral], "letter", "one"),
            ("1 new prompt, features cached", stimuli, [new], "letter", "one"),
            ("Captions, cold cache", quarter, [neutral], "caption", "captions"),
            ("16 prompts, cold cache", eighth, sixteen, "letter", "many"),
        ):
            timed = shown if readout == "caption" else eighth
            plain = bench.plain_loop([(s, prompts[i % len(prompts)]) for i, s in enumerate(timed)], readout)
            rows.append(row(work, plain, bench.vlmbias(shown, prompts, readout, name)))
        is_cuda = bench.device.type == "cuda"
        hardware = torch.cuda.get_device_name() if is_cuda else f"{torch.get_num_threads()} threads"
        header = "work", "trials", "plain loop s/trial", "s/trial", "ratio", "same answers"
        print_table(header, rows, title=f"{arguments.model}, {bench.dtype}, {bench.device.type}, {hardware}")
        if not (arguments.vllm_env or find_spec("vllm")):
            print("vLLM is not installed, so it was not timed.")
            return
        bench.model.to("cpu")
        torch.cuda.empty_cache()
        print_table(header, [row("16 prompts, vLLM called directly", plain, bench.vllm(eighth, sixteen))])


if __name__ == "__main__":
    main()
