# Every target builds the whole workspace, so that they all share one build of the dependencies.
BIN = $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: build demo test lint bench setup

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

setup:
	@scripts/setup.sh
