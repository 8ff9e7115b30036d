#!/bin/sh
# Usage: conda_install.sh PACKAGE VERSION
# Installs a conda-forge package into the user's cache, once, and prints its prefix.
set -eu
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/longloom/$1-$2"

if [ ! -e "$prefix/.installed" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Cannot install $1: there is no micromamba, mamba or conda." >&2
        exit 1
    }
    echo "Installing $1 $2 from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$1=$2" >&2
    touch "$prefix/.installed"
fi
echo "$prefix"
