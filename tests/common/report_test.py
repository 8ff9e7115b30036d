import html.parser
import json

import numpy as np

from longloom.common.runs.metrics import add_sample
from longloom.common.runs.per_document import paired_change, read_scores
from longloom.common.runs.run_folder import FORMAT

HOSTILE = "<script>alert(1)</script> & <img src=x>"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def write_run(folder, width, steps):
    config = {"model.width": width, "model.layers": 2}
    FORMAT.write(folder / "run.json", {"family": "reformer", "config": config, "data": {}})
    rows = [
        {"step": i, "split": "train", "loss": None if i == 2 else 9 / i} for i in range(1, steps)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in rows) + '{"st')
    add_sample(folder, steps, "sample", HOSTILE)
    return folder


def test_runs_are_compared_on_a_page_where_text_stays_text(tool, tmp_path):
    runs = write_run(tmp_path / "<b>one", 32, 1), write_run(tmp_path / "two", HOSTILE, 2000)
    text = tool("common.report", *runs).out
    page, differing = Page(text), text.partition("that differ")[2].partition("<details>")[0]
    assert page.tags.count("svg") == 4
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert page.texts.count(HOSTILE) == 4
    assert "model.width" in differing
    assert "model.layers" not in differing


def test_only_a_report_is_replaced(tool, tmp_path):
    run = write_run(tmp_path / "run", 32, 5)
    for _ in range(2):
        assert tool("common.report", run, "--output", tmp_path / "a.html").out == ""
    tool("common.report", run, "--output", run / "run.json").refused("no report")
    tool("common.report", tmp_path).refused("no run.json")


def write_scores(path, losses, first_checksum=0):
    rows = [
        {"checksum": first_checksum + i, "tokens": 10, "bytes": 10, "loss": loss}
        | {"by_position": [{"from": 0, "tokens": 10, "loss": loss}]}
        for i, loss in enumerate(losses)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"--per_document={path}"


def test_a_small_gain_on_every_document_has_a_narrow_interval(tool, tmp_path):
    """The documents differ far more than the runs, so only a paired interval excludes zero."""
    runs = write_run(tmp_path / "one", 32, 3), write_run(tmp_path / "two", 32, 3)
    losses = np.arange(1.0, 21)
    first, second = (
        write_scores(tmp_path / "a", losses),
        write_scores(tmp_path / "b", 0.98 * losses),
    )
    page = Page(tool("common.report", *runs, first, second).out)
    assert "-2.0% (-2.0% to -2.0%)" in page.texts
    assert page.tags.count("svg") == 5
    others = write_scores(tmp_path / "c", losses, first_checksum=1)
    tool("common.report", *runs, first, others).refused("different documents")
    tool("common.report", *runs, first).refused("once for each")
    tool("common.report", runs[0], "--per_document", runs[0] / "run.json").refused("is not what")


def test_the_interval_is_that_of_the_mean_difference(tmp_path):
    differences = np.random.default_rng(0).normal(0, 0.1, 400)
    write_scores(tmp_path / "a", np.ones(400))
    write_scores(tmp_path / "b", 1 + differences)
    change = paired_change(read_scores(tmp_path / "a"), read_scores(tmp_path / "b"))
    expected = differences.mean() + np.array([-1.96, 1.96]) * differences.std() / 20
    np.testing.assert_allclose(change.interval, expected, atol=0.001)
