#!/bin/sh
# Runs a program with this directory's usr in place of /usr, in a mount namespace of its own.
# These libraries need the C library that came with them, so LD_LIBRARY_PATH would not do.
set -eu
[ $# -gt 0 ] || { echo "usage: $0 PROGRAM [ARGS]" >&2; exit 2; }
root=$(dirname "$(readlink -f "$0")")
user=
[ "$(id -u)" = 0 ] || user=--map-root-user
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare $user --mount sh -ec '
    mount --bind "$0/etc/ld.so.cache" /etc/ld.so.cache
    mount --bind "$0/usr" /usr
    exec "$@"' "$root" "$@"
