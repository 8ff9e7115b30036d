load("//tools:python.bzl", "py_tests")

py_tests(
    name = "released",
    data = ["interface.py"] + glob(
        ["7165be8/**"],
        allow_empty = False,
    ),
    deps = [
        "//common",
        "//gpt2_qa",
        "//htrans",
        "//reformer",
        "//spout_lm",
        "//tagger",
    ],
)
