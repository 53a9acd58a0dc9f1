"""The winner as a prompt file."""

from collections.abc import Sequence

from vlmbias.prompts import Prompt, Wording, prompts_as_toml
from vlmbias.steering.candidates import Form
from vlmbias.steering.record import Proof, Search
from vlmbias.trials import LETTERED

_VERDICTS = {
    "steered": "It steered on the held-out half",
    "too_costly": "It moved the bias on the held-out half, but cost more accuracy than was allowed",
    "not_found": "It did NOT steer reliably on the held-out half",
}


def portable(name: str, wording: Wording, form: Form) -> Prompt:
    """The candidate under every readout of its kind, since another model may not serve the one it was found under."""
    if form.is_template:
        return Prompt(name, {form.readout: wording})
    text = f"{wording.instruction} => {wording.opening}"
    readouts = ("letter", "text", "label", "caption")
    return Prompt(name, {readout: Form(form.stimuli, readout).wording(text) for readout in readouts})


def prompt_file_text(prompts: Sequence[Prompt], search: Search, proof: Proof) -> str:
    settings = search.settings
    flags = f"--readout {settings.readout}" + " --calibrate" * settings.calibrated
    if settings.readout in LETTERED and settings.orders != "balanced":
        flags += f" --orders {settings.orders}"
    lines = [f"Found by `vlmbias steer`. Measure it with {flags}."]
    if search.guidance:
        lines = [
            f"The two prompts of guidance, under the {settings.readout} readout. `measure` asks each on its own.",
            f"vlmbias.steering.guided combines their trials with neutral's, at strength {search.guidance.strength:g}.",
        ]
    lines.append(f"{_VERDICTS[proof.verdict]} (p = {proof.p_value:.2g}).")
    return "".join(f"# {line}\n" for line in lines) + "\n" + prompts_as_toml(prompts)
