"""Measure a VLM under two prompts, and look at its trials. Usage: python examples/measuring.py [MODEL]"""

import sys

import vlmbias

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolVLM-500M-Instruct"
results = vlmbias.measure(model, "shapes", prompt=["neutral", "texture"], limit=12)

for result in results:
    print(result.prompt, "hits:", result.hits, "bias:", result.bias, "interval:", result.interval["shape"])
    for warning in result.warnings:
        print("  warning:", warning.message)

print(results.trials[["image", "prompt", "shape", "texture", "pred_label", "pred_conf"]].head())
