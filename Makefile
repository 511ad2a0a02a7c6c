# make test CDC_FLAVORS=5.7,mariadb TEST=crash    some flavors; only tests whose names contain a word
# make bench BENCH="decode apply" SCALE=0.1       some benchmarks; a tenth of the work

CARGO ?= cargo
SCALE ?= 1
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build test test-all demo bench lint debug-programs

build:
	$(CARGO) build --release

test: debug-programs
	$(CARGO) test --workspace --no-fail-fast -- $(TEST)

test-all:
	$(MAKE) test CDC_FLAVORS=all

demo: debug-programs
	@$(TARGET)/debug/demo

bench:
	$(CARGO) build --release --workspace
	@$(TARGET)/release/bench --scale $(SCALE) $(BENCH)

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings

# The lab runs the programs that it finds beside its own binaries.
debug-programs:
	$(CARGO) build --workspace
