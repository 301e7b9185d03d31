# Every target builds the whole workspace, so that they all share one build of the dependencies.
BIN = $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: build demo test lint bench chaos nat setup

build: setup
	cargo build --locked --release --workspace

demo: build
	@$(BIN)/keryx demo

test: setup
	cargo test --locked --workspace

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	@scripts/lint-python.sh

bench: build
	@$(BIN)/keryx-bench $(ONLY)

chaos: build
	python3 scripts/proof/chaos.py $(BIN)/keryx
	cargo test --locked --workspace --lib -- --ignored

nat: build
	python3 scripts/proof/nat.py $(BIN)/keryx

setup:
	@scripts/setup.sh
