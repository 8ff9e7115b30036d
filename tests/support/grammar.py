"""A made-up language with all that a pipeline learns: punctuation, contractions, lemmas and trees.

`do` stands for `de ne`, and a verb may carry the pronoun `lo`. `dr.` ends no sentence. Stems are
drawn anew, so a model must go by the endings.
"""

import random

PARTS = {"model.lemmas": True, "model.parser": True, "model.tokenizer": True}


def treebank(count, seed=0):
    rng, lines = random.Random(seed), ["# newdoc"]
    for number in range(1, count + 1):
        tokens = _tokens(rng)
        if number % 5 == 1:
            lines.append("# newpar")
        lines += [f"# sent_id = {number}", f"# text = {_text(tokens)}", *_rows(tokens), ""]
    return "\n".join(lines) + "\n"


def write_treebank(path, count=300, seed=0):
    path.write_text(treebank(count, seed))
    return path


def running_text(conllu):
    """Follows `# text` and `# newpar`."""
    text = ""
    for line in conllu.splitlines():
        if line.startswith("# newpar") and text:
            text = text.removesuffix(" ") + "\n\n"
        elif line.startswith("# text = "):
            text += line.removeprefix("# text = ") + " "
    return text


def _stem(rng):
    return "".join(rng.choices("bgmpie", k=rng.randint(3, 5)))


def _word(form, upos, head, deprel, lemma=None, feats="_"):
    return {"form": form, "columns": [lemma or form, upos, "_", feats], "arc": (head, deprel)}


def _noun(rng, head, deprel):
    lemma = _stem(rng) + "a"
    ending, number = rng.choice([("", "Sing"), ("s", "Plur")])
    return _word(lemma + ending, "NOUN", head, deprel, lemma, f"Number={number}")


def _tokens(rng):
    """Returns each token's form and words."""

    def alone(*words):
        return [[word["form"], [word]] for word in words]

    stem = _stem(rng)
    verb = _word(stem + "ot", "VERB", None, "root", stem + "un", "Tense=Past")
    subject = _noun(rng, verb, "nsubj")
    first = _word("ne", "DET", subject, "det")
    if rng.random() < 0.3:
        first = _word("dr.", "X", subject, "nmod:desc")
    tokens = alone(first, subject) if rng.random() < 0.7 else alone(subject)
    if rng.random() < 0.3:
        tokens.append([verb["form"] + "lo", [verb, _word("lo", "PRON", verb, "obj")]])
    else:
        tokens += alone(verb, _noun(rng, verb, "obj"))
    if rng.random() < 0.5:
        place = _noun(rng, verb, "obl")
        words = [_word("de", "ADP", place, "case"), _word("ne", "DET", place, "det")]
        tokens += [["do", words], *alone(place)]
    if rng.random() < 0.3:
        adverb = _word(_stem(rng) + "ul", "ADV", verb, "advmod")
        tokens += alone(_word(",", "PUNCT", adverb, "punct"), adverb)
    tokens[0][0] = tokens[0][1][0]["form"] = tokens[0][0].capitalize()
    return tokens + alone(_word(rng.choice(".?"), "PUNCT", verb, "punct"))


def _text(tokens):
    return "".join(form if form in ".,?" else f" {form}" for form, _ in tokens).strip()


def _rows(tokens):
    every = [word for _, words in tokens for word in words]
    ids = {id(None): 0} | {id(word): i for i, word in enumerate(every, start=1)}
    for (form, words), (following, _) in zip(tokens, [*tokens[1:], ("end", [])], strict=True):
        misc = "SpaceAfter=No" if following in ".,?" else "_"
        if len(words) > 1:
            yield "\t".join([f"{ids[id(words[0])]}-{ids[id(words[-1])]}", form, *"_" * 7, misc])
            misc = "_"
        for word in words:
            head, deprel = word["arc"]
            fields = ids[id(word)], word["form"], *word["columns"], ids[id(head)], deprel, "_", misc
            yield "\t".join(map(str, fields))
