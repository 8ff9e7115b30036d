load("//tools:python.bzl", "py_tools")

py_tools(
    name = "tokenize",
    tools = [
        "decode",
        "encode",
        "train",
    ],
    visibility = [
        "//common/cli:__pkg__",
        "//common/language:__pkg__",
        "//common/runs:__pkg__",
        "//common/training:__pkg__",
        "//datasets:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = ["//common/base"],
)
