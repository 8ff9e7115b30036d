load("//tools:python.bzl", "py_model")

py_model(
    name = "gpt2_qa",
    tools = [
        "convert",
        "evaluate",
        "generate",
        "serve",
        "train",
    ],
)
