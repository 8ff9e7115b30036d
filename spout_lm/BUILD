load("//tools:python.bzl", "py_tools")

py_tools(
    name = "spout_lm",
    tools = [
        "convert",
        "evaluate",
        "extend",
        "fill",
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
