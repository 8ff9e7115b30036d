"""A made-up language, in which endings tell most tags and the word before tells the rest."""

import random

_ENDINGS = {"a": ("NOUN", "N1", "Number=Sing"), "ai": ("NOUN", "N2", "Number=Plur")}
_ENDINGS |= {"ot": ("VERB", "V", "Tense=Past"), "ul": ("ADV", "R", "_")}


def sentences(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        words = []
        for _ in range(rng.randint(1, 9)):
            if words and rng.random() < 0.2:
                after_noun = words[-1][1] == "NOUN"
                words.append(("ka", *(("ADP", "P", "_") if after_noun else ("PART", "T", "_"))))
            else:
                ending = rng.choice(list(_ENDINGS))
                words.append(("".join(rng.choices("bdgmnie", k=4)) + ending, *_ENDINGS[ending]))
        yield words


def conllu(sentences):
    return "".join(
        f"# sent_id = {number}\n"
        + "".join(
            f"{i}\t{form}\t_\t{upos}\t{xpos}\t{feats}\t{i - 1}\tdep\t_\t_\n"
            for i, (form, upos, xpos, feats) in enumerate(words, start=1)
        )
        + "\n"
        for number, words in enumerate(sentences, start=1)
    )


def conllu_plus(sentences, columns):
    """A column that is not ID, FORM or a tag holds `*`."""
    names = [name.removesuffix("TAG") for name in columns.upper().split()]
    lines = [f"# global.columns = {columns}"]
    for number, words in enumerate(sentences, start=1):
        lines.append(f"# sent_id = {number}")
        for i, (form, upos, xpos, feats) in enumerate(words, start=1):
            fields = {"ID": str(i), "FORM": form, "UPOS": upos, "XPOS": xpos, "FEATS": feats}
            lines.append("\t".join(fields.get(name, "*") for name in names))
        lines.append("")
    return "\n".join(lines) + "\n"


def write_treebank(path, count=300, seed=0):
    path.write_text(conllu(sentences(count, seed)))
    return path
