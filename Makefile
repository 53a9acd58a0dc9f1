PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Two test processes of one thread each finish sooner than one of two threads.
TEST_JOBS ?= 2
# vLLM pins its own torch and transformers, so it has an environment of its own.
VLLM_ENV ?= .venv-vllm
VLLM_BUILDER ?= ../shared/tools/vllm-cpu-env
BENCH_STIMULI ?= $(firstword $(wildcard ../shared/data/cue-conflict) cue-conflict)

.PHONY: install demo test lint test-vllm bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/vlmbias measure --stimuli shapes --limit 60 --prompt neutral --prompt shape --prompt texture

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n $(TEST_JOBS) --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VLLM_ENV)/env.sh:
	@test -x $(VLLM_BUILDER) || { echo "$(VLLM_ENV) is missing. See VLLM_ENV in docs/developing.md." >&2; exit 2; }
	$(VLLM_BUILDER) $(VLLM_ENV)
	# On a CPU without bfloat16, vLLM looks for the same kernels under other names.
	cd $(VLLM_ENV)/lib/python*/site-packages/vllm && for isa in AVX2 AVX512; do ln -sf _C.abi3.so _C_$$isa.abi3.so; done

$(VLLM_ENV)/.installed: pyproject.toml | $(VLLM_ENV)/env.sh
	$(VLLM_ENV)/bin/python -m pip install --quiet --editable ".[vllm,test]"
	touch $@

# That environment comes without bytecode, and each of vLLM's processes would compile it again.
test-vllm: export PYTHONDONTWRITEBYTECODE =
test-vllm: $(VLLM_ENV)/.installed
	. $(VLLM_ENV)/env.sh && OMP_NUM_THREADS=1 python -m pytest -m vllm tests/observers/vllm/real
	. $(VLLM_ENV)/env.sh && OMP_NUM_THREADS=1 python -m pytest -n $(TEST_JOBS) tests/observers/vlm/test_families.py

bench: install
	$(BIN)/python -m benchmarks.speed --stimuli $(BENCH_STIMULI) \
		$(if $(wildcard $(VLLM_ENV)/env.sh),--vllm-env $(VLLM_ENV)) $(BENCH_ARGS)
