"""The pipeline's parts that learn no weights: trees, edit scripts and multi-word tokens."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.tagger.lemmas.edit_scripts import EditScript
from longloom.tagger.raw.multiword import Expander
from longloom.tagger.trees.spanning import best_tree, broken_sentences

WORDS = st.text("abAİßǆ-é", min_size=1, max_size=6)


def is_tree(heads):
    def root(word):
        for _ in heads:
            word = heads[word]
        return word if heads[word] == word else None

    roots = set(map(root, range(len(heads))))
    return len(roots) == 1 and None not in roots


@pytest.mark.parametrize("length", [1, 2, 3, 5])
def test_the_best_tree_is_the_best_of_all_trees(length):
    rng, words = np.random.default_rng(length), np.arange(length)
    choices = list(itertools.product(words, repeat=length))
    trees = np.array(list(filter(is_tree, choices)))
    assert len(trees) == length ** (length - 1)  # Cayley's formula.
    for _ in range(200):
        scores = rng.normal(size=(length, length)) + rng.normal() * np.eye(length)
        assert (best_tree(scores) == trees[scores[words, trees].sum(axis=1).argmax()]).all()
    heads = np.array(choices) + length * np.arange(len(choices))[:, None]
    broken = broken_sentences(heads.flatten(), np.full(len(choices), length))
    assert broken.tolist() == [i for i, choice in enumerate(choices) if not is_tree(choice)]


@given(WORDS, WORDS)
def test_an_edit_script_gives_back_its_lemma(form, lemma):
    """It may give none, if the two have too little in common: the dictionary has those."""
    assert EditScript.between(form, lemma).apply(form) in (lemma, None)
    assert EditScript.between(form, form).apply(form) == form


@pytest.mark.parametrize(
    ("form", "lemma", "other", "expected"),
    [
        ("Cities", "city", "BABIES", "baby"),
        ("gespeel", "speel", "gewerk", "werk"),
        ("Vilniuje", "Vilnius", "Alytuje", "Alytus"),
        ("cities", "city", "dogs", None),
        ("cities", "city", "ies", None),
    ],
)
def test_an_edit_script_carries_over_to_other_words(form, lemma, other, expected):
    assert EditScript.between(form, lemma).apply(other) == expected


@pytest.mark.parametrize(
    ("token", "words"),
    [
        ("do", ["de", "o"]),
        ("Do", ["De", "o"]),
        ("DO", ["DE", "O"]),
        ("Trátase", ["Trata", "se"]),
        ("don\u2019t", ["do", "n\u2019t"]),
        ("casa", ["casa"]),
    ],
)
def test_a_token_is_expanded_by_the_dictionary_or_by_its_ending(token, words):
    counts = {"do\tde\to": 9, "do\tde\tlo": 1, "chámase\tchama\tse": 1, "don't\tdo\tn't": 1}
    assert Expander(counts, {"trata", "se"})(token) == words
