#!/bin/sh
# Trains a small GPT-2 on a table of questions and answers, asks it, and exports it.
#
#   examples/gpt2_qa.sh [OUTPUT_FOLDER]

# shellcheck source=/dev/null
. "$(dirname "$0")/setup.sh"

cat >faq.csv <<'TABLE'
question,answer
What runs along the loom?,The warp.
What runs across it?,The weft.
What carries the weft?,"The shuttle, from side to side."
TABLE

longloom datasets pairs --input faq.csv --output dataset
longloom gpt2_qa train --preset tiny --train dataset --steps 150 --workdir run
longloom gpt2_qa evaluate --workdir run --data faq.csv
longloom gpt2_qa generate --workdir run --prompt "What runs across it?"
longloom gpt2_qa convert --workdir run --export model
