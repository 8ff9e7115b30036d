#!/bin/sh
# Makes a treebank out of Python's own tokens, trains a tagger on it, and tags a line.
#
#   examples/tagger.sh [OUTPUT_FOLDER]

# shellcheck source=/dev/null
. "$(dirname "$0")/setup.sh"

treebank() {
    source_of "$@" | python3 -c 'import keyword, sys, tokenize
tags, number = {"NAME": "NOUN", "NUMBER": "NUM", "OP": "PUNCT"}, 0
for token in tokenize.generate_tokens(sys.stdin.readline):
    if tag := tags.get(tokenize.tok_name[token.type]):
        tag, number = "VERB" if keyword.iskeyword(token.string) else tag, number + 1
        print(number, token.string, "_", tag, *"______", sep="\t")
    elif token.type == tokenize.NEWLINE and number:
        print()
        number = 0'
}
treebank shutil difflib >train.conllu
treebank shlex >test.conllu

longloom tagger train --preset tiny --train train.conllu --steps 100 --workdir run
longloom tagger evaluate --workdir run --data test.conllu
echo "return warp + 12" | longloom tagger tag --workdir run --confidence
