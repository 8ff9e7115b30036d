load("//tools:python.bzl", "py_model")

py_model(
    name = "tagger",
    tools = [
        "evaluate",
        "tag",
        "train",
    ],
)
