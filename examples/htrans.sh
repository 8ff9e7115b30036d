#!/bin/sh
# Trains a small transformer with a kNN memory, and scores a text with two sizes of memory.
#
#   examples/htrans.sh [OUTPUT_FOLDER]

# shellcheck source=/dev/null
. "$(dirname "$0")/setup.sh"

mkdir -p texts
for module in argparse configparser difflib logging tarfile zipfile; do
    source_of $module >texts/$module.txt
done
source_of shlex >test.txt

longloom htrans train --preset tiny --gin_param model.memory_layers=-1 \
    --gin_param model.memory_size=512 --train texts --steps 100 --workdir run
for size in 512 4096; do
    longloom htrans evaluate --workdir run --data test.txt --memory_size $size
done
longloom common report run --output report.html
