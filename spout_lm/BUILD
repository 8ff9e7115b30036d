load("//tools:python.bzl", "py_model")

py_model(
    name = "spout_lm",
    tools = [
        "convert",
        "evaluate",
        "extend",
        "fill",
        "generate",
        "serve",
        "train",
    ],
)
