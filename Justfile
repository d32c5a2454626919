# List the recipes.
default:
    @just --list

# Start a local hub, three members and the controller.
up *flags:
    cargo run --release -- up {{ flags }}

# Format the code.
fmt:
    cargo fmt --all

# Run the tests, end-to-end ones included.
test *filter:
    cargo test --workspace {{ filter }}

# Run every check that a change must pass.
ci:
    .ci/run

# Measure the controller on real API servers.
bench *flags:
    cargo bench -p federate --bench fleet -- {{ flags }}

# Measure the replica planner.
bench-planner:
    cargo bench -p federate-planner --bench plan
