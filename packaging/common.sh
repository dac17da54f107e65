#!/bin/sh
# The first half of build-deb and build-rpm, which set $here and $tool and then source it.
# It leaves the staged files in $root, and sets $work, $out, $version, $release and $python.
# shellcheck disable=SC2034,SC2154
umask 022

fail() {
    echo "$0: $1" >&2
    exit 2
}

case $#:${1:-} in
0: | 1:[!-]*) ;;
*) fail "usage: [PYTHON=PATH] [RELEASE=N] [STAGE=FOLDER] $0 [OUTPUT_FOLDER]" ;;
esac
command -v "$tool" >/dev/null || fail "$tool is not installed"
release=${RELEASE:-1}
case $release in
[!0-9]* | *[!0-9A-Za-z.]*) fail "RELEASE takes a digit, then letters, digits and dots, not \"$release\"" ;;
esac

out=$(readlink -m "${1:-$here/../dist}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
package=usr/lib/loadsensors/package
if [ -n "${STAGE:-}" ]; then
    [ -d "$STAGE/$package" ] || fail "STAGE=$STAGE was not made by $here/stage"
    cp -a "$STAGE/." "$root"
else
    "$here/stage" "$root"
fi
mkdir -p "$out"

version=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' "$root/$package/lib/loadsensors/__init__.py")
python=$(sed -n '1s|^#!/usr/bin/\([^ ]*\).*|\1|p' "$root/$package/bin/loadsensors")
