#!/bin/sh
# Trains on a folder with a sub-folder for each author, and writes as one of them.
#
#   examples/authors.sh TEXT_FOLDER AUTHOR OUTPUT_FOLDER [TRAINING FLAGS]
#
# It needs the `longloom` command.
set -eu
[ $# -ge 3 ] || {
    echo "Usage: $0 TEXT_FOLDER AUTHOR OUTPUT_FOLDER [TRAINING FLAGS]" >&2
    exit 2
}
text=$1 author=$2 output=$3
shift 3

longloom datasets records --input "$text" --output "$output/records" --mode hybrid --num_context 256
longloom spout_lm train --train "$output/records" --workdir "$output/run" "$@"
longloom spout_lm generate --workdir "$output/run" --spout "$author" --prompt "The "
longloom spout_lm fill --workdir "$output/run" --spout "$author" --prompt "T[MASK]e end"
