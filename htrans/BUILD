load("//tools:python.bzl", "py_model")

py_model(
    name = "htrans",
    data = glob(["compat/configs/**/*.gin"]),
    tools = [
        "convert",
        "evaluate",
        "generate",
        "serve",
        "train",
    ],
)
