"""From running text to trees, with a small model of a made-up language."""

import html.parser
import json
import re
import textwrap
import tracemalloc

import conllu as library
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from longloom.tagger.annotations import Word
from longloom.tagger.evaluate import evaluate
from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.tag import tag
from longloom.tagger.train import train
from tests.support import grammar

GOLD = grammar.treebank(40, seed=1)
TEXT = grammar.running_text(GOLD)
ODD_PARTS = [
    *("Ne biga ", "pemotlo do gibas. ", "dr. ", "?", ",", "#", "_", "|", "\\s", "“", "\u2019", "…"),
    *(" ", "\t", "\n", "\r\n", "\n\n", "\r", "\u00a0", "\u2028", "\u2029", "\x0c", "\x1c", "\x85"),
    *(
        "\u0301",
        "\u00ad",
        "\u200e",
        "\n• ",
        "\n12. Ne",
        "\u200d",
        "\u0600",
        "\ufeff",
        "\0",
        "👩‍👩‍👧",
        "🇯🇵",
        "日本語。",
        "İ",
        "www.a.example/b",
    ),
]
ODD_TEXTS = st.lists(st.sampled_from(ODD_PARTS), max_size=60).map(lambda x: "".join(x) + "a")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    config = preset("tiny", {"training.steps": 200, "schedule.learning_rate": 0.01} | grammar.PARTS)
    data = grammar.write_treebank(folder / "a.conllu", 600)
    return train(config, data=data, workdir=folder / "run").workdir


@pytest.fixture(scope="module")
def tagger(run):
    return load(run, checkpoint="last")


@pytest.fixture(scope="module")
def tagged(tagger, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a.txt"

    def tag_text(text, **options):
        path.write_bytes(text.encode())
        return "".join(tag(tagger, path, **options))

    return tag_text


def with_columns(conllu, **values):
    """Sets columns of the word lines."""
    names = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
    lines = conllu.split("\n")
    for i, line in enumerate(lines):
        if re.match(r"\d+\t", line):
            lines[i] = "\t".join(
                (dict(zip(names, line.split("\t"), strict=True)) | values).values()
            )
    return "\n".join(lines)


def typed_tokens(conllu):
    """Yields each token as typed, the spaces around it, and its MISC, as docs/tagger.md has it."""
    escapes = {"s": " ", "t": "\t", "r": "\r", "n": "\n", "p": "|", "\\": "\\"}

    def unescaped(text):
        return re.sub(r"\\(?:u(....)|(.))", lambda x: escapes.get(x[2]) or chr(int(x[1], 16)), text)

    covered = 0
    for line in conllu.split("\n"):
        if not line or line.startswith("#"):
            covered = 0
            continue
        fields = line.split("\t")
        first, _, last = fields[0].partition("-")
        if int(first) <= covered:
            continue
        covered = int(last or first)
        misc = dict(item.split("=", 1) for item in fields[9].split("|") if item != "_")
        misc = {name: unescaped(value) for name, value in misc.items()}
        after = "" if "SpaceAfter" in misc else misc.get("SpacesAfter", " ")
        yield misc.get("SpacesBefore", ""), misc.get("SpacesInToken", fields[1]), after, misc


def forms(sentences):
    return [[word.form for word in sentence.words] for sentence in sentences]


def assert_tree(heads):
    assert heads.count(0) == 1
    children, reached = {}, [0]
    for word, head in enumerate(heads, start=1):
        children.setdefault(head, []).append(word)
    for word in reached:
        reached += children.get(word, [])
    assert len(reached) == len(heads) + 1


def test_running_text_becomes_the_treebank(tool, run):
    found = tool("tagger.tag", "--workdir", run, "--checkpoint=last", stdin=TEXT.encode()).out
    assert found.replace("\tSpacesAfter=\\n\\n\n", "\t_\n") == GOLD


def test_evaluation_from_text_pays_for_a_wrong_split(tagger, tmp_path):
    path = tmp_path / "a.conllu"
    path.write_text(GOLD)
    names = "tokens_f1", "sentences_f1", "words_f1", "upos", "lemmas", "uas", "las"
    assert [evaluate(tagger, path, raw=True)[name] for name in names] == [100] * 7
    path.write_text(re.sub(r"\d+-\d+\tdo\t.*\n", "", GOLD.replace("\tobl\t", "\tiobj\t")))
    found = evaluate(tagger, path, by_tag=True)
    places = GOLD.count("\tobl\t")
    assert found["uas"] == 100
    assert found["las"] == pytest.approx(100 - 100 * places / found["words"])
    assert found["by_tag"]["deprel"]["iobj"] == {
        "count": places,
        "precision": 0,
        "recall": 0,
        "f1": 0,
    }
    path.write_text("1\tBiga.\tbiga\tNOUN\t_\t_\t0\troot\t_\t_\n\n" + GOLD)
    assert 90 < evaluate(tagger, path, raw=True)["tokens_f1"] < 100


@settings(max_examples=60)
@given(text=ODD_TEXTS)
@example(text=" \n# x\u0600 y \u0301z\r\n")
def test_any_text_can_be_rebuilt_and_has_trees(tagged, text):
    conllu = tagged(text, format="raw", offsets=True)
    text, tokens = text.removeprefix("\ufeff"), list(typed_tokens(conllu))
    assert "".join(before + typed + after for before, typed, after, _ in tokens) == text
    for _, typed, _, misc in tokens:
        assert text[slice(*map(int, misc["TokenRange"].split(":")))] == typed
    assert conllu.splitlines() == conllu.split("\n")[:-1]
    for sentence in conllu.split("\n\n")[:-1]:
        rows = [line.split("\t") for line in sentence.split("\n")]
        assert_tree([int(row[6]) for row in rows if row[0].isdigit()])


@settings(max_examples=25)
@given(odd=ODD_TEXTS, size=st.integers(20, 300))
def test_how_the_text_arrives_makes_no_difference(tagger, odd, size):
    text = TEXT[:300] + odd + TEXT[300:700].replace("\n\n", " ")

    def segments(blocks):
        return [segment for some in tagger.split(blocks, "text") for segment in some]

    assert segments(text[i : i + size] for i in range(0, len(text), size)) == segments([text])


def test_hard_wrapped_lines_are_read_as_spaces(tagger):
    wrapped = "\r\n\r\n".join("\r\n".join(textwrap.wrap(x, 23)) for x in TEXT.split("\n\n"))
    assert forms(tagger.annotate(wrapped)) == forms(tagger.annotate(TEXT))


@pytest.mark.parametrize("mark", ["-", " *", "•", "12.", "3)"])
def test_an_item_of_a_list_is_a_paragraph(tagger, mark):
    items = [f"{mark} {text}" for text in ("Ne biga", "Ne mima\n- pemot do giba", "Piga")]
    found = tagger.annotate("\n".join(items))
    assert forms(found) == forms(tagger.annotate("\n\n".join(items)))
    assert sum(sentence.starts_paragraph for sentence in found) == len(items)


@pytest.mark.parametrize("mark", ["\u00ad", "\u200b", "\u200e"])
def test_an_invisible_mark_stays_in_its_form_and_changes_nothing_else(tagger, mark):
    text = "Ne bi_gas pemot _https://a.example/b_, ne zu_zus_?"
    marked, plain = (tagger.annotate(text.replace("_", x))[0].words for x in (mark, ""))
    assert "".join(word.form for word in marked) == text.replace("_", mark).replace(" ", "")
    assert [word.form.replace(mark, "") for word in marked] == [word.form for word in plain]
    for name in ("lemma", "upos", "feats", "head"):
        assert [getattr(x, name) for x in marked] == [getattr(x, name) for x in plain]


def test_addresses_and_emoji_are_whole_tokens(tagger):
    wholes = "https://a.example/b?c=d,e.html", "ne.biga@a.example", "👩‍👩‍👧", "🇯🇵"
    text = "Biga pemot {}, {}. Biga{}{}?".format(*wholes)
    assert set(wholes) < {form for sentence in forms(tagger.annotate(text)) for form in sentence}


def test_annotate_gives_typed_words_with_their_places(tagger):
    first, second = tagger.annotate("Ne bigas\npemotlo do giba. Dr. mima bepot piga?")
    assert (first.text, first.starts_paragraph) == ("Ne bigas pemotlo do giba.", True)
    assert (second.text, second.starts_paragraph) == ("Dr. mima bepot piga?", False)
    assert first.words[1:4] == [
        Word(2, "bigas", "biga", "NOUN", None, {"Number": "Plur"}, 3, "nsubj", 3, 8),
        Word(3, "pemot", "pemun", "VERB", None, {"Tense": "Past"}, 0, "root", 9, 16),
        Word(4, "lo", "lo", "PRON", None, {}, 3, "obj", 9, 16),
    ]
    assert tagger.annotate("") == tagger.annotate(" \n") == []


def test_conllu_keeps_its_tokens_and_the_columns_that_were_not_chosen(tool, run):
    def fill(*flags):
        marked = with_columns(GOLD, lemma="mine", upos="X", head="_", deprel="_").encode()
        return tool("tagger.tag", "--workdir", run, "--checkpoint=last", *flags, stdin=marked)

    assert fill().out == GOLD
    assert fill("--columns=UPOS,head").out == with_columns(GOLD, lemma="mine", deprel="_")
    fill("--columns=xpos").refused("--columns", "lemma")
    fill("--columns=deprel").refused("without head")
    fill("--offsets").refused("--format raw")


def test_a_sentence_of_20000_words_is_one_tree_in_little_memory(tagger):
    words = [form for sentence in forms(tagger.annotate(TEXT)) for form in sentence]
    words = (words * 100)[:20_000]
    tagger.predict([words[:600]])
    tracemalloc.start()
    heads = tagger.predict([words]).tags["head"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(heads) == 20_000
    assert_tree(list(map(int, heads)))
    assert peak < 100e6  # A score for each pair of words would take 1.6 GB.


def test_five_times_the_running_text_takes_no_more_memory(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.common.base.text.BLOCK_BYTES", 1 << 13)
    path, peaks = tmp_path / "a.txt", []
    for times in (20, 20, 100):
        path.write_text(TEXT.replace("\n\n", " ") * times)
        tracemalloc.start()
        assert sum(part.count("# sent_id") for part in tag(tagger, path)) == 40 * times
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_a_model_without_a_tokenizer_warns_of_running_text(tool, tmp_path):
    data = grammar.write_treebank(tmp_path / "a.conllu", 30)
    run = "--workdir", tmp_path / "run"
    assert tool("tagger.train", "--preset=tiny", "--steps=1", "--train", data, *run).status == 0
    result = tool("tagger.tag", *run, stdin=TEXT.encode())
    assert len(library.parse(result.out)) == 8
    assert "looks like running text" in result.err
    assert "running" not in tool("tagger.tag", *run, stdin=b"Dr. biga pemot giba , bibul .").err
    tool("tagger.tag", *run, "--format=raw", stdin=b"Biga.").refused("--preset full")
    full = "--preset=full", "--init_from", tmp_path / "run", "--workdir", tmp_path / "more"
    tool("tagger.train", "--train", data, *full).refused("cannot add parts")


def test_columns_that_the_treebank_lacks_are_left_out(tool, tmp_path):
    data, run = tmp_path / "a.conllu", ("--workdir", tmp_path / "run")
    data.write_text(with_columns(GOLD, lemma="_", deprel="_"))
    parts = [f"--gin_param={name}=True" for name in grammar.PARTS]
    result = tool("tagger.train", "--preset=tiny", "--steps=1", *parts, "--train", data, *run)
    assert "LEMMA is not annotated" in result.err
    assert "DEPREL is not annotated" in result.err
    assert load(tmp_path / "run").columns == ("upos", "feats", "head")
    found = json.loads(tool("tagger.evaluate", *run, "--data", data).out)
    assert (found["lemmas"], found["las"], type(found["uas"])) == (None, None, float)


def test_the_page_of_mistakes_shows_a_planted_one_and_keeps_text_as_text(tool, run, tmp_path):
    class Page(html.parser.HTMLParser):
        def __init__(self, text):
            super().__init__()
            self.tags, self.texts = set(), []
            self.feed(text)

        def handle_starttag(self, name, _):
            self.tags.add(name)

        def handle_data(self, data):
            self.texts.append(data)

    hostile = "<script>&amp;</script>"
    data, path = tmp_path / "<i>.conllu", tmp_path / "errors.html"
    text = re.sub(r"\n1\t[^\t]+", f"\n1\t{hostile}", GOLD, count=1)
    data.write_text(text.replace("\tVERB\t", "\t<img>\t", 1))
    assert tool("tagger.evaluate", "--workdir", run, "--data", data, "--errors", path).status == 0
    page = Page(path.read_text())
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "i"}
    assert hostile in page.texts
    assert "<img> taken for VERB: 1" in page.texts
    line = next(i for i, x in enumerate(text.split("\n"), start=1) if "\tVERB\t" in x)
    assert f"{data}, line {line}" in page.texts[page.texts.index("Confident disagreements") :]
