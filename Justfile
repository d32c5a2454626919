# List the recipes.
default:
    @just --list

# Start a local hub, three members and the controller.
up *flags:
    cargo sandbox up {{ flags }}

# Format the code.
fmt:
    cargo fmt --all

# Run the tests, end-to-end ones included.
test *filter:
    cargo test --workspace {{ filter }}

# Run the end-to-end tests, and list their times.
test-times *filter:
    .ci/test-times {{ filter }}

# Run the end-to-end tests on the federation that the FEDERATE_E2E_ variables name.
e2e-external *filter:
    e2e/support/run-external {{ filter }}

# Run the chart and real pods on kind clusters, and then the end-to-end tests there.
e2e-kind *filter:
    e2e/kind/run {{ filter }}

# Play seeded histories of users and faults against the controller, on a virtual clock.
simulate histories="3000":
    FEDERATE_HISTORIES={{ histories }} cargo test --release -p federate-controllers --lib no_history_breaks

# Mix faults on real API servers for 20 minutes.
soak:
    cargo test --workspace --test e2e -- --ignored --nocapture soak::

# Pack the archive for users, from a release build or the given binary.
dist *binary:
    .ci/dist {{ binary }}

# Run every check that a change must pass.
ci:
    .ci/run

# Run the slow checks that a release must pass too.
release-check:
    .ci/release-check

# Measure the controller on real API servers.
bench *flags:
    cargo bench -p federate --bench fleet -- {{ flags }}

# Measure the replica planner.
bench-planner:
    cargo bench -p federate-planner --bench plan
    cargo bench -p federate-core --bench schedule
