name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  # The tests drive shells and signals, and read /proc, so they run on Linux.
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run unpacks Debian 12's packages, and gives the gateway a root of its own with bubblewrap.
    container:
      image: python:3.11-bookworm
      options: --init --privileged
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: apt-get update && apt-get install --yes --no-install-recommends systemd
      - uses: dtolnay/rust-toolchain@v1
        with: { toolchain: "${{ env.RUSTUP_TOOLCHAIN }}", components: "clippy, rustfmt" }
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba }
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: EmbarkStudios/cargo-deny-action@v2
        with: { command: check advisories, rust-version: "${{ env.RUSTUP_TOOLCHAIN }}" }

  source:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false, fetch-depth: 0 }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo package --workspace --locked
      - run: deploy/packaging/check.py --only git --cargo-flags=--debug

  packages:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
          - { target: aarch64-pc-windows-msvc, runner: windows-11-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
      BINARY: target/${{ matrix.target }}/release/portico${{ contains(matrix.target, 'windows') && '.exe' || '' }}
      CARGO_PROFILE_RELEASE_STRIP: symbols
      # The wheel's tag promises this.
      MACOSX_DEPLOYMENT_TARGET: "11.0"
      # So that Windows needs no Visual C++ runtime, and its build no assembler.
      RUSTFLAGS: ${{ contains(matrix.target, 'windows') && '-C target-feature=+crt-static' || '' }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: dtolnay/rust-toolchain@v1
        with: { toolchain: "${{ env.RUSTUP_TOOLCHAIN }}", targets: "${{ matrix.target }}" }
      - uses: actions/setup-python@v6
        with: { python-version: "3.13" }
      - uses: actions/setup-node@v6
        with: { node-version: 24 }
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: cargo build --locked --release --bin portico --target "$TARGET"
      - run: python deploy/packaging/build.py "$BINARY" --target "$TARGET"
      - run: python deploy/packaging/check.py --only archive npm wheel --target "$TARGET"
      - uses: actions/upload-artifact@v5
        with: { name: "packages-${{ matrix.target }}", path: target/dist, if-no-files-found: error }

  images:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - name: Build both images, and call a tool in each
        run: |
          for target in minimal full; do
            docker build --file deploy/Dockerfile --target "$target" --tag "portico:$target-$ARCH" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
            deploy/packaging/check.py --image "portico:$target-$ARCH"
          done
          docker save "portico:minimal-$ARCH" "portico:full-$ARCH" --output "$RUNNER_TEMP/images-$ARCH.tar"
      - name: Call a pre-installed server through the Compose file
        working-directory: deploy/compose
        run: |
          token=$(openssl rand -hex 24)
          echo "PORTICO_AUTH_TOKEN=$token" >.env
          docker compose up --build --wait
          curl --fail-with-body http://127.0.0.1:3500/time/tools/get_current_time \
            --header "Authorization: Bearer $token" --json '{"timezone": "UTC"}'
          docker compose down --volumes
      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v5
        with: { name: "images-${{ matrix.arch }}", path: "${{ runner.temp }}/images-${{ matrix.arch }}.tar" }
