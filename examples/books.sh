#!/bin/sh
# Learns a vocabulary, writes a dataset, trains a Reformer, scores it and samples from it.
#
#   examples/books.sh TRAIN_TEXT TEST_TEXT OUTPUT_FOLDER [TRAINING FLAGS]
#
# It needs the `longloom` command. Run it again, and it goes on where it stopped.
set -eu
[ $# -ge 3 ] || {
    echo "Usage: $0 TRAIN_TEXT TEST_TEXT OUTPUT_FOLDER [TRAINING FLAGS]" >&2
    exit 2
}
train=$1 test=$2 out=$3
shift 3

[ -e "$out/vocabulary.model" ] ||
    longloom tokenize train --input "$train" --output "$out/vocabulary.model" --vocab_size 1000
[ -e "$out/dataset" ] ||
    longloom datasets documents --input "$train" --output "$out/dataset" \
        --tokenizer "$out/vocabulary.model"

longloom reformer train --train "$out/dataset" --workdir "$out/run" "$@"
longloom reformer evaluate --workdir "$out/run" --data "$test"
printf '%s\n' "It was" "She said" | longloom reformer generate --workdir "$out/run" --top_p 0.9
