#!/bin/sh
# Trains a mixture of experts on two classes of text, and writes in the manner of each.
#
#   examples/spout_lm.sh [OUTPUT_FOLDER]

# shellcheck source=/dev/null
. "$(dirname "$0")/setup.sh"

mkdir -p texts/code texts/numbers
source_of shutil >texts/code/shutil.txt
seq 10000 >texts/numbers/counting.txt

longloom datasets records --input texts --output records --mode hybrid --num_context 64
longloom spout_lm train --preset tiny --train records --steps 300 --workdir run
for class in code numbers; do
    longloom spout_lm generate --workdir run --spout $class --prompt "1" --max_tokens 40
done
longloom spout_lm fill --workdir run --spout code --prompt "re[MASK]urn"
