load("//tools:python.bzl", "py_tools")

py_tools(
    name = "tagger",
    tools = [
        "evaluate",
        "tag",
        "train",
    ],
    visibility = ["//tools:users"],
    deps = [
        "//common",
        "//common/base",
    ],
)
