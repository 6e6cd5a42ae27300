.PHONY: build compat demo footprint latency scheduler-bench timeline-bench test lint setup
.PHONY: chaos planted drill fuzz

# ops/setup.sh makes this a link into the project's cache.
LINTERS = .linters/bin

build: setup
	cargo build --locked --release

demo: build
	@ops/setup.sh --demo
	examples/demo.sh target/release/heddle

# SEEDS=N runs that many fresh ones, and SEED=N replays one.
chaos: setup
	cargo build --locked --workspace --config chaos/optimized.toml --example chaos
	target/debug/examples/chaos $(if $(SEED),--replay $(SEED),$(if $(SEEDS),--seeds $(SEEDS)) $(if $(FIRST),--first $(FIRST)))

planted: setup
	ops/planted.sh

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

# make drill DRILLS="leader-kill node-loss" ROUNDS=10
ROUNDS = 1
drill: build
	cargo run --locked --release -p heddle-chaos --bin drill -- target/release/heddle $(DRILLS) --rounds=$(ROUNDS)

# make fuzz FUZZ_TARGETS=ids FUZZ_SECONDS=60. The copied lock file gives it the shipped versions.
FUZZ_TARGETS = $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))
FUZZ_SECONDS = 300
fuzz: setup
	@cargo fuzz --version || { echo "First: cargo install --locked cargo-fuzz" >&2; exit 1; }
	cp Cargo.lock fuzz/
	for target in $(FUZZ_TARGETS); do \
		cargo fuzz run --sanitizer none --codegen-units 16 $$target -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -print_final_stats=1 || exit; \
	done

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
	npm --prefix ui run --silent lint

setup:
	@ops/setup.sh
