# Builds cukiln's own wheels and archives. A run for a tag attaches them to this repository's release of that tag.
# A run by hand on a branch only keeps them as the run's artifacts. Nothing goes to a package index.
name: release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions: {}

defaults:
  run:
    shell: bash

env:
  TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}

jobs:
  build:
    name: ${{ matrix.architecture }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    strategy:
      matrix:
        include:
          - { architecture: x86_64, runner: ubuntu-24.04 }
          - { architecture: aarch64, runner: ubuntu-24.04-arm }
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      # A newer Rust can pass the linker a flag that the pinned Zig refuses.
      - name: Install the Rust that Cargo.toml names
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          rustup default "$rust"
      - name: Build
        run: .ci/release ${TAG:+"$TAG"}
      - uses: actions/upload-artifact@v7
        with:
          name: cukiln-${{ matrix.architecture }}
          path: target/dist
          if-no-files-found: error

  attach:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: cukiln-*
          merge-multiple: true
      # People pin a release's files by their hashes, so `gh release upload` is not allowed to replace one.
      - name: Attach the files to the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum cukiln-* > SHA256SUMS
          if gh release view "$TAG" > /dev/null; then
            gh release upload "$TAG" cukiln-* SHA256SUMS
          else
            prerelease=false
            if [[ $TAG == *-* ]]; then prerelease=true; fi
            gh release create "$TAG" cukiln-* SHA256SUMS --verify-tag --prerelease="$prerelease" \
              --title "cukiln ${TAG#v}" --notes "CHANGELOG.md says what changed, and docs/install.md how to install."
          fi
