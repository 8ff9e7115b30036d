load("//tools:python.bzl", "py_model")

py_model(
    name = "reformer",
    tools = [
        "convert",
        "evaluate",
        "generate",
        "serve",
        "train",
    ],
)
