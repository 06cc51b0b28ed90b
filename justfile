# Call these through infra/run, which installs the tools and sets PURSER_CACHE and PATH.

set positional-arguments
set quiet
set shell := ["bash", "-euo", "pipefail", "-c"]

cache := env("PURSER_CACHE", "target")
fixtures := env("PURSER_FIXTURES", "")

# Set by infra/run if this machine cannot run kubelet and containerd.
no_real_node := env("PURSER_WHY_NO_REAL_NODE", "")
possible := if no_real_node == "" { "all()" } else { "not test(on_a_real_node_)" }
if_no_test := if no_real_node == "" { "fail" } else { "pass" }

# The output of `pack`. When it is set, nothing here needs Rust.
prebuilt := env("PURSER_PREBUILT", "")

# Always the whole workspace: a part of it gets other features, and builds every dependency again.
workspace := "--locked --workspace"
tests := if prebuilt == "" { workspace } else { "--workspace-remap . --archive-file " + quote(prebuilt / "tests.tar.zst") }

# lambda.ld finds code by the names that this mangling gives.
small_cargo := 'RUSTFLAGS="${RUSTFLAGS:-} -C symbol-mangling-version=v0" cargo rustc --locked --profile small'

# Build purser, and the program behind `infra/run demo` and `up`
build: (cargo "build" workspace "--bin purser --example stack")

# Lint, and run the unit and end-to-end tests
test: quick-tiers
    echo "Passed. Left out:"
    echo "- slow_ tests, and the runs as other users: they take long; add --full"
    just left-out

# Also run the slow tiers
test-full: quick-tiers
    PURSER_PATIENCE=900 just ignored slow_ {{ if prebuilt == "" { "" } else { "'not test(with_cargo_)'" } }}
    {{ if prebuilt == "" { "just images && PURSER_BIN=" + quote(cache / "release/purser") + " just ignored slow_on_a_real_node_helm_installs" } else { "" } }}
    if [[ $EUID == 0 ]]; then infra/tools/test-as-others.sh; fi
    echo "Passed. Left out:"
    if [[ $EUID != 0 ]]; then echo "- the runs as another user and in a private checkout: they need root"; fi
    just left-out

# Run each benchmark beside its baseline
bench: small release
    {{ small_cargo }} --package purser-empty-lambda
    cargo build --release {{ workspace }} --bin purser-bench
    for name in extraction inventory bytes memory idle launch schedules transfer history migrate; do just measure "$name" release; done
    just measure cold-start small
    just measure model release

# Fuzz each of purser's own parsers
fuzz:
    infra/tools/fuzz.sh

# Build both images
images: release
    infra/deploy/package-images.sh {{ quote(cache / "release/purser") }} target/images

[private]
release: (cargo "build --release" workspace "--bin purser")

# Build the package for AWS Lambda
lambda: small
    infra/deploy/package-lambda.sh {{ quote(cache / "small/purser") }} target/lambda

[private]
small:
    {{ small_cargo }} --package purser --bin purser -- -C link-arg=-T -C link-arg="$PWD/infra/deploy/lambda.ld"

[private]
measure name profile:
    PURSER_BIN={{ quote(cache / profile / "purser") }} {{ quote(cache / "release/purser-bench") }} "$1"

# Rewrite the generated files
generate:
    PURSER_GENERATE=1 cargo nextest run {{ workspace }} generated_files_are_current

# Put all that PURSER_PREBUILT needs into a folder
pack dir: build
    mkdir -p "$1/examples" "$1/bin"
    cargo nextest archive {{ workspace }} --archive-file "$1/tests.tar.zst"
    cp {{ quote(cache / "debug/purser") }} "$1"
    cp {{ quote(cache / "debug/examples/stack") }} "$1/examples"
    cp {{ quote(cache / "tools/bin") }}/{aws-lambda-rie,kopia,kubeconform,nats,nats-server,promtool} "$1/bin"
    chmod a+rX "$1" "$1"/{purser,tests.tar.zst,examples{,/stack},bin{,/*}}

[private]
lint: (cargo "fmt --all --check") (cargo "clippy" workspace "--all-targets -- -D warnings")
    shellcheck --external-sources infra/run infra/{deploy,tools}/*.sh infra/stack/src/real_node/*.sh .ci/run
    ruff check --quiet --no-cache tests && ruff format --quiet --no-cache --check tests
    mypy --strict --no-error-summary --cache-dir {{ quote(cache / "mypy") }} tests/e2e/hosts/sdk.py
    lua-language-server --check=infra/deploy/gitops/lua --checklevel=Warning --logpath={{ quote(cache / "lua/log") }} --metapath={{ quote(cache / "lua/meta") }}
    actionlint .github/workflows/*
    helm lint --quiet --strict infra/deploy/{chart,crds}
    cfn-lint infra/deploy/lambda.yaml

[private]
quick-tiers: lint build && (cargo "test --doc" workspace)
    cargo-nextest nextest run {{ tests }} -E "${PURSER_ONLY:-all()}"
    just ignored '(on_a_real_node_{{ if fixtures == "" { "" } else { "|fixtures_" } }}{{ if prebuilt == "" { "|with_cargo_" } else { "" } }})'

# Runs the ignored tests whose names start with a pattern, and that pass a filter
[private]
ignored prefix filter="all()":
    cargo-nextest nextest run {{ tests }} --run-ignored only --no-tests {{ if_no_test }} -E "test(/(^|::)$1/) and $2 and {{ possible }}"

[private]
cargo *args:
    {{ if prebuilt == "" { "cargo " + args } else { "" } }}

[private]
left-out:
    if [[ -n ${PURSER_ONLY:-} ]]; then echo "- all but $PURSER_ONLY: PURSER_ONLY is set"; fi
    {{ if fixtures == "" { "echo '- fixtures_ tests: PURSER_FIXTURES is not set'" } else { "" } }}
    {{ if prebuilt == "" { "" } else { "echo '- rustfmt, clippy, doc tests and with_cargo_ tests: they need Rust, and PURSER_PREBUILT is set'" } }}
    {{ if no_real_node == "" { "" } else { "echo " + quote("- the tests on a real node: " + no_real_node) } }}
