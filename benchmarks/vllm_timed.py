"""Times `vllm_direct` for speed.py, which names a JSON file that holds the work and receives the answers."""

import json
import os
import sys
import time
from pathlib import Path

from PIL import Image
from vllm_direct import direct_letters


def main():
    os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_STREAM": "ext://sys.stderr"}
    for name, value in {"VLLM_HOST_IP": "127.0.0.1", "VLLM_LOGGING_LEVEL": "WARNING"}.items():
        os.environ.setdefault(name, value)
    from vllm import LLM
    from vllm.platforms import current_platform

    file = Path(sys.argv[1])
    work = json.loads(file.read_text())
    if current_platform.device_type != work["device"]:
        sys.exit(f"This vLLM runs on {current_platform.device_type}, and the plain loop ran on {work['device']}.")
    # With the CPU's default block size, the prefix cache would never hit.
    on_cpu = {"block_size": 32, "enforce_eager": True, "skip_mm_profiling": True, "gpu_memory_utilization": 0.3}
    llm = LLM(work["model"], dtype=work["dtype"], max_model_len=4096, **(on_cpu if current_platform.is_cpu() else {}))
    asked = {"lead_in": work["lead_in"], "options": work["options"]}
    direct_letters(llm, [Image.new("RGB", (224, 224))], work["texts"][:1], **asked)  # loads and warms up
    started = time.perf_counter()
    letters = direct_letters(llm, [Image.open(path).convert("RGB") for path in work["images"]], work["texts"], **asked)
    file.write_text(json.dumps({"seconds": time.perf_counter() - started, "letters": letters}))


if __name__ == "__main__":
    main()
