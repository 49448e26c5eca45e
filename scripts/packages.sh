# shellcheck shell=bash
# Functions for the other scripts that install missing Debian or Ubuntu packages.

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu. Make sure that you have the equivalents of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q ' installed$' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Installs the tools that the viewer's checks and tests need.
install_browser_tools() {
    command -v npm >/dev/null || install_packages nodejs npm
    command -v chromium >/dev/null || command -v google-chrome >/dev/null || install_packages chromium
    command -v firefox-esr >/dev/null || command -v firefox >/dev/null || install_packages firefox-esr
    [ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund >&2
}

# Makes cargo build for AArch64, in a folder of its own, and installs Rust's library for that target.
use_aarch64_rust() {
    local triple=aarch64-unknown-linux-gnu rust
    CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")/aarch64
    export CARGO_TARGET_DIR CARGO_BUILD_TARGET=$triple CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    [ ! -d "$(rustc --print target-libdir --target $triple)" ] || return 0
    if command -v micromamba >/dev/null; then
        rust=$CARGO_TARGET_DIR/rust
        [ -e "$rust/bin/rustc" ] || micromamba create -q -y -p "$rust" -c conda-forge rust=1.94 rust-std-$triple=1.94
        mkdir -p "$rust/alone" && ln -sf ../bin/{cargo,rustc,rustdoc} "$rust/alone/"
        PATH=$rust/alone:$PATH
    else
        rustup target add $triple
    fi
}
