# Every target builds the whole workspace, so that they all share one build of the dependencies.
TARGET = $(or $(CARGO_TARGET_DIR),target)
BIN = $(TARGET)/release

.PHONY: build demo test test-all test-model lint bench chaos nat fuzz package check-install setup

build: setup
	cargo build --locked --release --workspace --bin keryx

demo: build
	@$(BIN)/keryx demo

# The tests mostly wait, so more of them run at once than there are cores.
export KERYX_TEST_JOBS ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))

test: setup
	cargo test --locked --workspace -- --test-threads $(KERYX_TEST_JOBS)
	PYTHONPATH=tests/proof "$$(scripts/venv.sh agora agora-protocol==0.2.0)/python" tests/interop/agora_library.py $(TARGET)/debug/keryx
	scripts/test-typescript.sh $(TARGET)/debug/keryx
	scripts/test-python.sh $(TARGET)/debug/keryx

# Also what is slow by nature.
test-all: export KERYX_SLOW = 1
test-all: test chaos nat
	cargo test --locked --workspace --lib -- --ignored

test-model: build
	scripts/model/run.sh $(BIN)/keryx

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features keryx-fuzz/libfuzzer -- -D warnings
	@scripts/lint-python.sh
	@scripts/lint-console.sh
	@scripts/lint-typescript.sh
	@scripts/deny.sh

bench: setup
	cargo build --locked --release --workspace --bin keryx --bin keryx-bench
	@$(BIN)/keryx-bench $(ONLY)

chaos: build
	python3 tests/proof/chaos.py $(BIN)/keryx

nat: build
	python3 tests/proof/nat.py $(BIN)/keryx

fuzz: setup
	@scripts/fuzz.sh $(ONLY)

package:
	@scripts/package.sh

check-install: package
	@python3 scripts/package/check.py dist $(ONLY)

setup:
	@scripts/setup.sh
