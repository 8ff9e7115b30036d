#!/bin/sh
# Learns a vocabulary, writes a dataset, trains a Reformer, scores it and samples from it.
#
#   examples/reformer.sh [OUTPUT_FOLDER]

# shellcheck source=/dev/null
. "$(dirname "$0")/setup.sh"

source_of argparse configparser difflib logging tarfile zipfile >train.txt
source_of shutil >test.txt

longloom tokenize train --input train.txt --output vocabulary.model --vocab_size 500
longloom datasets documents --input train.txt --output dataset --tokenizer vocabulary.model
longloom reformer train --preset tiny --train dataset --steps 200 --workdir run
longloom reformer evaluate --workdir run --data test.txt
printf '%s\n' "def " "class " | longloom reformer generate --workdir run --top_p 0.9 --max_tokens 40
