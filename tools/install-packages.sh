#!/usr/bin/env bash
# Installs whichever Debian packages of one group are missing, and says which.
set -euo pipefail

case ${1:-} in
  build)
    mapfile -t libraries < <("$(dirname "$0")/list-libraries.sh")
    wanted=(ca-certificates cmake g++ ninja-build pkg-config python3-pip "${libraries[@]}")
    ;;
  mpi) wanted=(libopenmpi-dev openmpi-bin) ;;
  avx512) wanted=(libsimde-dev) ;;
  arm64) wanted=(g++-aarch64-linux-gnu qemu-user) ;;
  cache) wanted=(ccache) ;;
  python) wanted=(python3 python3-dev python3-venv) ;;
  sanitize) wanted=(clang-19 libclang-rt-19-dev llvm-19) ;;
  speech) wanted=(espeak-ng) ;;
  lint) wanted=(clang-format-19 clang-tidy-22) ;;
  *)
    echo "usage: $0 build|mpi|avx512|arm64|cache|python|sanitize|speech|lint" >&2
    exit 2
    ;;
esac

if ! command -v dpkg-query >/dev/null; then
  echo "This is not a Debian system, so nothing is installed. The build needs its equivalents of: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing missing packages: ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
