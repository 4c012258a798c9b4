#!/usr/bin/env bash
# Unpacks Debian's 64-bit Arm libraries into a folder, to cross-compile against. The system's own packages are
# left alone.
set -euo pipefail

sysroot=$1
mapfile -t wanted < <("$(dirname "$0")/list-libraries.sh")
wanted+=(libstdc++6)
[[ -f $sysroot/packages.txt && $(<"$sysroot/packages.txt") == "${wanted[*]}" ]] && exit 0

echo "Unpacking Arm libraries into $sysroot"
state=$(mktemp --directory)
trap 'rm -rf "$state"' EXIT
mkdir -p "$sysroot" "$state"/{lists,archives}/partial
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id --user --name)"
  -o Dir::State::Lists="$state/lists" -o Dir::State::Status="$state/status" -o Dir::Cache="$state"
  -o Debug::NoLocking=true)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --yes "${wanted[@]}"
rm -f "$state"/archives/{libc6-dev,linux-libc-dev}_*.deb # the cross-compiler brings its own
for package in "$state"/archives/*.deb; do dpkg --extract "$package" "$sysroot"; done
echo "${wanted[*]}" >"$sysroot/packages.txt"
