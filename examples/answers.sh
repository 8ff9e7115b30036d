#!/bin/sh
# Trains on a table of questions and answers, scores the model on another, and exports it.
#
#   examples/answers.sh TRAIN_TABLE TEST_TABLE OUTPUT_FOLDER [TRAINING FLAGS]
#
# It needs the `longloom` command. To fine-tune, add: --base_model distilbert/distilgpt2
set -eu
[ $# -ge 3 ] || {
    echo "Usage: $0 TRAIN_TABLE TEST_TABLE OUTPUT_FOLDER [TRAINING FLAGS]" >&2
    exit 2
}
train=$1 test=$2 output=$3
shift 3

longloom gpt2_qa train --train "$train" --workdir "$output/run" "$@"
longloom gpt2_qa evaluate --workdir "$output/run" --data "$test" --predictions "$output/answers.jsonl"
longloom gpt2_qa convert --workdir "$output/run" --export "$output/model"
