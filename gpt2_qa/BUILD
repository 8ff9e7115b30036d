load("//tools:python.bzl", "py_tools")

py_tools(
    name = "gpt2_qa",
    tools = [
        "convert",
        "evaluate",
        "generate",
        "train",
    ],
    visibility = ["//tools:users"],
    deps = [
        "//common",
        "//common/base",
        "//datasets",
        "//tokenize",
    ],
)
