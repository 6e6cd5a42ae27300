.PHONY: build debug-build demo dist test lint setup test-setup
.PHONY: chaos planted drill fuzz upgrade-test
.PHONY: example-mpi example-pytorch example-sweep
.PHONY: hadoop hadoop-test frameworks python-test
.PHONY: bench compat footprint recovery-bench scheduler-bench timeline-bench

# ops/setup.sh makes this a link into the project's cache.
LINTERS = .linters/bin
MAVEN = mvn --batch-mode --quiet --file clients/hadoop/pom.xml
PYTHON_VENV = target/python

build: setup
	cargo build --locked --release

# Naming the binary's package too gives the libraries the features that `make build` gave them.
tool-%: setup
	cargo build --locked --release -p heddle -p heddle-tools --bin heddle --bin $*

# The unoptimized binary, exactly as the tests use it, so that `make test` compiles none of it again.
# Asking for an example is what makes cargo choose the tests' features.
debug-build:
	@ops/setup.sh --demo
	cargo build --locked --workspace --bin heddle --example primes

demo: debug-build
	examples/demo.sh target/debug/heddle

# make example-pytorch PYTHON=path/to/python
example-mpi example-pytorch example-sweep: example-%: debug-build
	examples/$*/run.sh target/debug/heddle

hadoop:
	@ops/setup.sh --java
	$(MAVEN) package -Dmaven.test.skip

# The second run tests the same classes, without compiling them again, on the newest Hadoop, unshaded.
hadoop-test:
	@ops/setup.sh --java
	$(MAVEN) spotless:check verify
	$(MAVEN) surefire:test -Punshaded -Dhadoop.version=3.5.0

# The Python package, with what its tests need. It is installed as a link to its sources.
$(PYTHON_VENV)/complete: clients/python/pyproject.toml
	python3 -m venv --clear $(PYTHON_VENV)
	$(PYTHON_VENV)/bin/pip install --quiet --disable-pip-version-check --editable 'clients/python[test]'
	touch $@

# make python-test PYTEST='-k executor' HEDDLE_BINARY=target/release/heddle
python-test: $(if $(HEDDLE_BINARY),,test-setup debug-build) $(PYTHON_VENV)/complete
	HEDDLE_BINARY=$(abspath $(or $(HEDDLE_BINARY),target/debug/heddle)) \
		$(PYTHON_VENV)/bin/pytest --quiet clients/python $(PYTEST)

# From /, cargo does not see .cargo/, and so links RocksDB in. FEATURES=kerberos adds that.
dist: setup hadoop
	cd / && cargo build --locked --release --features "$(FEATURES)" \
		--manifest-path "$(CURDIR)/Cargo.toml" --target-dir "$(CURDIR)/target/standalone"
	ops/package.sh target/standalone/release/heddle target/dist "$(FEATURES)"

# SEEDS=N runs that many fresh ones, and SEED=N replays one.
chaos: setup
	cargo build --locked --release -p heddle-chaos --example chaos
	target/release/examples/chaos $(if $(SEED),--replay $(SEED),$(if $(SEEDS),--seeds $(SEEDS)) $(if $(FIRST),--first $(FIRST)))

planted: test-setup
	ops/planted.sh

# make bench BENCH="--system Heddle --work start"
# Only the workloads with Hadoop's programs need the jar, and with it Java.
bench: tool-load $(if $(filter --work,$(BENCH)),$(if $(filter spark maps asks,$(BENCH)),hadoop),hadoop)
	python3 ops/bench/bench.py target/release $(BENCH)

footprint:
	$(MAKE) bench BENCH='--system Heddle --work idle --work footprint $(BENCH)'

recovery-bench:
	$(MAKE) bench BENCH='--system Heddle --work recovery $(BENCH)'

timeline-bench:
	$(MAKE) bench BENCH='--system Heddle --work timeline --work timeline-costs $(BENCH)'

# A debug build gives the same answers, far sooner.
compat: debug-build
	python3 ops/bench/compat.py target/debug/heddle

# make frameworks CASES="spark4-cluster terasort --hold"
frameworks: test-setup debug-build hadoop
	set -f; python3 ops/bench/run_frameworks.py $(CASES)

scheduler-bench:
	cargo bench --locked -p heddle-statemachine --bench scheduler

# make drill DRILLS="leader-kill node-loss" ROUNDS=10
ROUNDS = 1
drill: tool-drill
	target/release/drill target/release/heddle $(DRILLS) --rounds=$(ROUNDS)

# make fuzz FUZZ_TARGETS=ids FUZZ_SECONDS=60. The copied lock file gives it the shipped versions.
FUZZ_TARGETS = $(basename $(notdir $(wildcard chaos/fuzz/fuzz_targets/*.rs)))
FUZZ_SECONDS = 300
fuzz: setup
	@cargo fuzz --version || { echo "First: cargo install --locked cargo-fuzz" >&2; exit 1; }
	cp Cargo.lock chaos/fuzz/
	for target in $(FUZZ_TARGETS); do \
		cargo fuzz run --fuzz-dir chaos/fuzz --sanitizer none --codegen-units 16 $$target -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -print_final_stats=1 || exit; \
	done

upgrade-test: test-setup
	release=$$(ops/last-release.sh) && HEDDLE_LAST_RELEASE=$$release \
		cargo test --locked --workspace --test cluster runbooks::upgrade -- --ignored --nocapture

test: lint hadoop-test
	cargo test --locked --workspace
	$(MAKE) python-test
	$(MAKE) frameworks CASES='leader-kill spark4-image --skip-unavailable'

lint: test-setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run ops/*.sh ops/bench/*.sh ops/debian/postinst ops/runbooks/*.sh examples/*.sh examples/*/*.sh common/api/src/mpi.sh cli/tests/cluster/runbooks/shims/*
	$(LINTERS)/ruff check
	$(LINTERS)/ruff format --check
	$(LINTERS)/mypy
	$(LINTERS)/mypy --config-file clients/python/pyproject.toml
	npm --prefix http/ui run --silent lint

setup:
	@ops/setup.sh

test-setup:
	@ops/setup.sh --test
