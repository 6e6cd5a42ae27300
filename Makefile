.PHONY: build compat demo footprint latency scheduler-bench timeline-bench test lint setup

# ops/setup.sh makes this a link into the project's cache.
LINTERS = .linters/bin

build: setup
	cargo build --locked --release

demo: build
	@ops/setup.sh --demo
	examples/demo.sh target/release/heddle

footprint: build
	cargo run --locked --release -p heddle-chaos --bin footprint -- target/release/heddle

latency: build
	cargo run --locked --release -p heddle-chaos --bin latency -- target/release/heddle

# A debug build gives the same answers, far sooner.
compat: setup
	cargo build --locked --workspace --bin heddle
	python3 ops/bench/compat.py target/debug/heddle

scheduler-bench:
	cargo bench --locked -p heddle-statemachine --bench scheduler

timeline-bench: build
	cargo run --locked --release -p heddle-chaos --bin timeline -- target/release/heddle

test: lint
	cargo test --locked --workspace

lint:
	@ops/setup.sh --test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run ops/*.sh ops/runbooks/*.sh examples/*.sh tests/cluster/runbooks/shims/*
	$(LINTERS)/ruff check
	$(LINTERS)/ruff format --check
	$(LINTERS)/mypy

setup:
	@ops/setup.sh
