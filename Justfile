# List the recipes
default:
    @{{ just_executable() }} --list --unsorted

# Rebuild a server on the built-in simulator
demo:
    cargo run --release --locked -- demo

# Fetch the test tools and run the tests; arguments go to `cargo test`
[positional-arguments]
test *args:
    tests/run "$@"

# Drive three daemons and three NATS nodes through 500 runs while killing and pausing them
chaos $CHAOS_SEED="1":
    tests/run --test e2e a_full_storm -- --ignored --nocapture

# Pack the release archive and the provider into dist/
[positional-arguments]
dist *args:
    scripts/dist "$@"

# Measure the release build beside the vendor's clients; arguments name the parts to run
[positional-arguments]
bench *args:
    tests/tools --peers
    cargo build --release --locked
    .tools/venv/bin/python bench/run.py "$@"

# Run everything that CI runs
ci:
    .ci/run

# Format the Rust code
fmt:
    cargo fmt --all
