#!/usr/bin/env bash
# Installs what the build needs beyond Rust and a C++ compiler: libclang and RocksDB.
# Writes .cargo/config.toml (git-ignored), so plain `cargo` works afterwards.
# With --static, it also makes the RocksDB that packages carry, and prints its folder.
set -euo pipefail

# Must be the version that the locked librocksdb-sys bundles: its headers make the bindings.
ROCKSDB=11.8.1

root=$(cd "$(dirname "$0")/.." && pwd)
cache=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}
rocks=$cache/rocksdb-$ROCKSDB
dylib=so
[ "$(uname)" = Darwin ] && dylib=dylib

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

have cargo || die "cargo is missing: install Rust from https://rustup.rs"
# On macOS, `c++` is there even when the compiler that it stands for is not.
[ $dylib = so ] || xcode-select -p >/dev/null 2>&1 || die "Apple's command line tools are missing: run xcode-select --install"
have c++ || die "a C++ compiler is missing: install g++ or clang"

conda=
if [ -z "${KERYX_NO_CONDA:-}" ]; then
  for tool in micromamba mamba conda; do
    if have $tool; then conda=$tool; break; fi
  done
fi

conda_install() {
  local prefix=$1
  shift
  say "installing $* from conda-forge into $prefix"
  rm -rf "$prefix"
  "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; elif have sudo; then sudo "$@"; else return 1; fi
}

find_libclang() {
  local dir file
  for dir in ${LIBCLANG_PATH:+"$LIBCLANG_PATH"} /usr/lib/llvm-*/lib /usr/lib64 /usr/lib /usr/local/lib \
    /Library/Developer/CommandLineTools/usr/lib \
    /Applications/Xcode.app/Contents/Developer/Toolchains/XcodeDefault.xctoolchain/usr/lib \
    "$cache/libclang/lib"; do
    for file in "$dir"/libclang.{so*,dylib} "$dir"/libclang-[0-9]*.so*; do
      if [ -e "$file" ]; then echo "$dir"; return; fi
    done
  done
  return 1
}

install_libclang() {
  if have apt-get; then
    say "installing libclang-dev with apt-get"
    as_root apt-get update -qq >&2 &&
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends libclang-dev >/dev/null &&
      return
  elif have dnf; then
    say "installing clang-devel with dnf"
    as_root dnf install -y -q clang-devel >&2 && return
  elif have pacman; then
    say "installing clang with pacman"
    as_root pacman -S --noconfirm --needed clang >&2 && return
  fi
  [ -n "$conda" ] && conda_install "$cache/libclang" libclang clang
}

prebuilt_rocksdb() {
  local lib=$rocks/env/lib
  if [ ! -e "$lib/librocksdb.$dylib" ]; then
    [ -n "$conda" ] && conda_install "$rocks/env" "rocksdb=$ROCKSDB" || return 1
  fi
  # A folder of its own, or the linker would take every other library from that environment too.
  mkdir -p "$rocks/link"
  if [ $dylib = dylib ]; then
    ln -sf "$lib/librocksdb.dylib" "$rocks/link/"
    return
  fi
  # A linker script that leads to the archive. The shared library costs an idle node 3 MB more.
  ln -sf "$lib/libstdc++.so.6" "$rocks/link/libstdc++.so"
  echo "INPUT($(printf '"%s" ' "$lib"/lib{rocksdb.a,snappy.so.1,z.so.1,lz4.so.1,zstd.so.1,stdc++.so.6}))" >"$rocks/link/librocksdb.so"
}

# Builds outside the workspace, so that no profile or feature change ever builds it again.
source_rocksdb() {
  say "building RocksDB $ROCKSDB from source into $rocks: about 30 minutes on two cores, once"
  local build=$rocks/build version
  version=$(grep -A1 '^name = "librocksdb-sys"' "$root/Cargo.lock" | sed -n 's/^version = "\([^+"]*\).*/\1/p')
  mkdir -p "$build/src" "$rocks/static"
  : >"$build/src/lib.rs"
  cp "$root/Cargo.lock" "$build/"
  cat >"$build/Cargo.toml" <<TOML
[package]
name = "build-rocksdb"
edition = "2024"
[workspace]
[dependencies]
librocksdb-sys = { version = "=$version", default-features = false, features = ["static", "bindgen-runtime"] }
TOML
  # On macOS only F_FULLFSYNC reaches the disk, and the crate's build does not ask for it.
  local cxxflags=${CXXFLAGS:-}
  [ $dylib = so ] || cxxflags="$cxxflags -DHAVE_FULLFSYNC"
  (cd "$build" && CXXFLAGS=$cxxflags LIBCLANG_PATH=$libclang cargo build --release --target-dir target)
  cp "$build"/target/release/build/librocksdb-sys-*/out/librocksdb.a "$rocks/static/librocksdb.part"
  # The linker looks in this folder first, so the binary needs no C++ library where it runs.
  local cxx
  cxx=$(c++ -print-file-name=libstdc++.a)
  [ ! -f "$cxx" ] || ln -sf "$cxx" "$rocks/static/"
  mv "$rocks/static/librocksdb.part" "$rocks/static/librocksdb.a"
  rm -rf "$build"
}

libclang=$(find_libclang) || {
  install_libclang || true
  libclang=$(find_libclang) || die "libclang is missing and could not be installed: install it, or set LIBCLANG_PATH"
}

if [ ! -e "$rocks/link/librocksdb.$dylib" ] && [ ! -e "$rocks/static/librocksdb.a" ]; then
  prebuilt_rocksdb || {
    say "with micromamba, mamba or conda on PATH, RocksDB would be a download"
    source_rocksdb
  }
fi

# The prebuilt one needs the compressors and the C++ library of its own environment.
if [ "${1:-}" = --static ]; then
  [ -e "$rocks/static/librocksdb.a" ] || source_rocksdb
  echo "$rocks/static"
fi

if [ -e "$rocks/link/librocksdb.$dylib" ]; then
  flags="\"-C\", \"link-arg=-Wl,-rpath,$rocks/env/lib\""
  [ $dylib = so ] && flags="$flags, \"-C\", \"link-arg=-Wl,--allow-shlib-undefined\""
  link="ROCKSDB_LIB_DIR = \"$rocks/link\"

[build]
rustflags = [$flags]
rustdocflags = [$flags]"
else
  link="ROCKSDB_LIB_DIR = \"$rocks/static\"
ROCKSDB_STATIC = \"1\""
fi

config="# Written by scripts/setup.sh for this machine.
[env]
LIBCLANG_PATH = \"$libclang\"
$link"

if [ "$(cat "$root/.cargo/config.toml" 2>/dev/null)" != "$config" ]; then
  mkdir -p "$root/.cargo"
  echo "$config" >"$root/.cargo/config.toml"
  say "wrote .cargo/config.toml"
fi
