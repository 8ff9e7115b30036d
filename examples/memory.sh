#!/bin/sh
# Trains a memorizing transformer, then scores one long text with ever larger memories.
#
#   examples/memory.sh TRAIN_TEXT LONG_TEXT RUN_FOLDER [TRAINING FLAGS]
#
# It needs the `longloom` command.
set -eu
[ $# -ge 3 ] || {
    echo "Usage: $0 TRAIN_TEXT LONG_TEXT RUN_FOLDER [TRAINING FLAGS]" >&2
    exit 2
}
train=$1 text=$2 run=$3
shift 3

longloom htrans train --preset memorizing --train "$train" --workdir "$run" "$@"
for size in 512 4096 16384; do
    printf 'Memory of %s: ' "$size"
    longloom htrans evaluate --workdir "$run" --data "$text" --memory_size "$size"
done
