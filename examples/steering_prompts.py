"""Search for a prompt that draws a model to the texture, then ask with it under noise.

python examples/steering_prompts.py [MODEL]
"""

import sys

import vlmbias
from vlmbias.options import DEFAULT_MODEL

model = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_MODEL

found = vlmbias.steer(model, "shapes", toward="texture", readout="label", budget=12, limit=60)
for candidate in found.search.candidates[:5]:
    print(f"{100 * candidate.hits_shift:+5.1f} points of hits on {candidate.n} stimuli: {candidate.name}")

# Only these figures are free of selection: the search never saw their stimuli.
print(f"held out: {found.neutral.bias} under neutral, {found.best.bias} under the winner")
print(f"{found.proof.verdict}, p = {found.p_value:.3f}")

if found.steered:
    noisy = vlmbias.measure(
        model, "shapes", prompt=found.prompts, baseline="neutral", readout="label", perturb="noise:0.2", limit=30
    )
    for result in noisy:
        print(f"{result.condition}: {result.bias}")
