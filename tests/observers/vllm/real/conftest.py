import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

PRIVATE = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
# vLLM treats these as it does a checkpoint's generation_config.json. Each alone would change a reply.
SAMPLING_DEFAULTS = json.dumps(
    {
        "repetition_penalty": 2.0,
        "presence_penalty": 2.0,
        "frequency_penalty": 2.0,
        "top_k": 1,
        "top_p": 0.01,
        "min_p": 1.0,
    }
)


@pytest.fixture(scope="session")
def stimuli(tmp_path_factory):
    """Three drawn images in a folder, each named as a conflict of two labels."""
    folder = tmp_path_factory.mktemp("drawn")
    drawings = {
        "circle1-square1": lambda pen: pen.ellipse((20, 20, 204, 204), fill="red"),
        "square1-triangle1": lambda pen: pen.rectangle((40, 40, 184, 184), fill="blue"),
        "triangle1-circle1": lambda pen: pen.polygon([(112, 15), (210, 200), (14, 200)], fill="green"),
    }
    for name, draw in drawings.items():
        image = Image.new("RGB", (224, 224), "white")
        draw(ImageDraw.Draw(image))
        image.save(folder / f"{name}.png")
    return folder


@pytest.fixture(scope="session")
def images(stimuli):
    return [Image.open(path).convert("RGB") for path in sorted(stimuli.glob("*.png"))]


@pytest.fixture(scope="session")
def reference():
    from tests.observers.vllm.real.reference import Reference

    return Reference()


@pytest.fixture(scope="session")
def server_process(tmp_path_factory):
    """`vllm serve`, started and not waited for."""
    from tests.observers.vllm.real.reference import MODEL

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("server") / "log"
    command = [
        *(shutil.which("vllm", path=Path(sys.executable).parent), "serve", MODEL),
        *("--host", "127.0.0.1", "--port", str(port), "--api-key", "key-of-the-test", "--dtype", "float32"),
        *("--mm-processor-kwargs", '{"do_image_splitting": false}', "--max-model-len", "512", "--enforce-eager"),
        *("--skip-mm-profiling", "--gpu-memory-utilization", "0.3", "--override-generation-config", SAMPLING_DEFAULTS),
    ]
    with log.open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=os.environ | PRIVATE, start_new_session=True, cwd=log.parent
        )
    yield process, port, log
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="session")
def base_url(server_process):
    process, port, log = server_process
    deadline = time.monotonic() + 3600
    while "Application startup complete" not in log.read_text():
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
        time.sleep(1)
    return f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="session", autouse=True)
def start_the_server_early(request):
    """Each engine's start keeps one core busy, so the two overlap."""
    if any("base_url" in item.fixturenames and item.get_closest_marker("vllm") for item in request.session.items):
        request.getfixturevalue("server_process")


@pytest.fixture(scope="session")
def observer():
    from tests.observers.vllm.real.reference import MODEL
    from vlmbias.observers.base import Question, Turn
    from vlmbias.observers.opening import open_observer
    from vlmbias.options import ModelOptions

    settings = ["enforce_eager=true", "skip_mm_profiling=true", "gpu_memory_utilization=0.3", "max_model_len=512"]
    settings.append(f"override_generation_config={SAMPLING_DEFAULTS}")
    engine = open_observer(f"vllm:{MODEL}", ModelOptions(dtype="float32", engine_option=settings))
    engine.render(Question("?", earlier=(Turn("user", "?", Image.new("RGB", (8, 8))),)))  # or it would start twice
    engine.load()
    yield engine
    engine.close()
