# A tag vVERSION publishes the archives, the image and the chart. Nothing is published until all of them are built.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: The tag, the crates and the chart have one version
      run: |
        version=${GITHUB_REF_NAME#v}
        grep -Fx "version = \"$version\"" Cargo.toml
        grep -Fx "version: $version" deploy/chart/Chart.yaml
        grep -Fx "appVersion: $version" deploy/chart/Chart.yaml

  archive:
    needs: version
    strategy:
      matrix:
        # The oldest runners, so that the binary needs no newer glibc.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: Install Rust
      run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - run: .ci/dist
    - name: Run the sandbox from the archive
      if: runner.arch == 'X64'
      run: .ci/try-dist target/dist/*.tar.gz
    - uses: actions/upload-artifact@v4
      with:
        name: archive-${{ matrix.runner }}
        path: target/dist/*.tar.gz

  image:
    needs: version
    strategy:
      matrix:
        include:
        - {runner: ubuntu-24.04, arch: amd64}
        - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - run: |
        docker build --file deploy/Dockerfile --tag "federate:$ARCH" .
        docker run --rm "federate:$ARCH" --version
        docker save --output "image-$ARCH.tar" "federate:$ARCH"
    - uses: actions/upload-artifact@v4
      with:
        name: image-${{ matrix.arch }}
        path: image-*.tar

  publish:
    needs: [archive, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: actions/download-artifact@v4
      with:
        path: built
        merge-multiple: true
    - name: Name the image
      env:
        REGISTRY: ${{ vars.REGISTRY }}
      run: |
        : "${REGISTRY:?set the repository variable REGISTRY to the host that takes the image and the chart}"
        printf '%s\n' "REGISTRY=$REGISTRY" "OWNER=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}" "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
    - name: Pack the chart, with that image as its default
      run: |
        yq --inplace '.controller.image = strenv(OWNER) + "/federate:" + strenv(VERSION)' deploy/chart/values.yaml
        helm package deploy/chart --destination built
    - name: Push the image and the chart
      run: |
        docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        image=$OWNER/federate:$VERSION
        for arch in amd64 arm64; do
          docker load --input "built/image-$arch.tar"
          docker tag "federate:$arch" "$image-$arch"
          docker push "$image-$arch"
        done
        docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
        helm push "built/federate-$VERSION.tgz" "oci://$OWNER/charts"
    - name: Publish the release
      run: |
        (cd built && sha256sum -- *.tar.gz *.tgz >SHA256SUMS)
        gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md lists the changes and the upgrade steps." \
          built/*.tar.gz built/*.tgz built/SHA256SUMS
