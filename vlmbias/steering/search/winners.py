"""The winner as a prompt file."""

from vlmbias.prompts import Prompt, Wording, prompts_as_toml
from vlmbias.readout_kinds import READOUTS, readout_kind
from vlmbias.steering.record import Search, save_search
from vlmbias.steering.result import Steering
from vlmbias.steering.search.candidates import Form, candidate_name, candidate_text
from vlmbias.steering.session import Session
from vlmbias.storage.files import write_whole

_VERDICTS = {
    "steered": "It steered on the held-out half",
    "too_costly": "It moved the bias on the held-out half, but cost more accuracy than was allowed",
    "not_found": "It did NOT steer reliably on the held-out half",
}


def is_led_by_a_prompt(search: Search) -> bool:
    return search.guidance is None and any(each.name == candidate_name(each.wording) for each in search.candidates[:1])


def with_prompt_file(found: Steering, session: Session) -> Steering:
    """Write the winner, or the two prompts of guidance, as a file for `measure`, and note that in the record."""
    if found.winner is None:
        return found
    form, file = Form.of(session.experiment), f"winners/{found.search.name}.toml"
    names = ["toward", "away"] if found.guidance else [found.search.name]
    prompts = tuple(_portable(name, best.wording, form) for name, best in zip(names, found.ranking, strict=False))
    write_whole(found.folder / file, f"{_heading(found)}\n{prompts_as_toml(prompts)}")
    search = save_search(found.folder, found.search.model_copy(update={"prompt_file": file}))
    return found.model_copy(update={"search": search, "prompts": prompts, "prompt_file": found.folder / file})


def _portable(name: str, wording: Wording, form: Form) -> Prompt:
    """The candidate under every readout of its kind, since another model may not serve the one it was found under."""
    if form.is_template:
        return Prompt(name, {form.readout: wording})
    part, text = "system" if wording.system else "instruction", candidate_text(wording)
    kinds = [kind for kind in READOUTS.values() if part in kind.wording_parts]
    forms = (Form(form.stimuli, kind.name, is_system=bool(wording.system)) for kind in kinds)
    return Prompt(name, {each.readout: each.wording(text) for each in forms})


def _heading(found: Steering) -> str:
    flags = f"--readout {found.readout}"
    if found.calibrated:
        flags += " --calibrate"
    if readout_kind(found.readout).lists_options and found.orders != "balanced":
        flags += f" --orders {found.orders}"
    lines = [f"Found by `vlmbias steer`. Measure it with {flags}."]
    if found.guidance:
        lines = [
            f"The two prompts of guidance, under the {found.readout} readout. `measure` asks each on its own.",
            f"vlmbias.steering.guided combines their trials with neutral's, at strength {found.guidance.strength:g}.",
        ]
    lines.append(f"{_VERDICTS[found.verdict]} (p = {found.p_value:.2g}).")
    return "".join(f"# {line}\n" for line in lines)
