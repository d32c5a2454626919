name: kind

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: kind-${{ github.ref }}
  cancel-in-progress: true

jobs:
  e2e:
    runs-on: ubuntu-24.04
    # A release build in the image, a debug build for the tests, and four clusters.
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: mamba-org/setup-micromamba@v2
      with:
        environment-name: tools
        condarc: "channels: [conda-forge]"
        create-args: just=1.48.1 kubernetes-kind=0.31.0 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 opentofu=1.11.5
    - name: Install Rust
      run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - name: Raise the inotify limits, which four clusters exceed
      run: sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=512
    - name: Run the suite
      # A login shell has the tools on its PATH.
      shell: bash -el {0}
      env:
        KIND_LOGS: ${{ runner.temp }}/kind-logs
      run: just e2e-kind
    - if: failure()
      uses: actions/upload-artifact@v4
      with:
        name: kind-logs
        path: ${{ runner.temp }}/kind-logs
