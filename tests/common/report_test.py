import html.parser
import json

from longloom.common.runs.metrics import add_sample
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
