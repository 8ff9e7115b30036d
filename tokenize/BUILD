load("//tools:python.bzl", "py_tools")

py_tools(
    name = "tokenize",
    tools = [
        "decode",
        "encode",
        "train",
    ],
    visibility = [
        "//common:__pkg__",
        "//datasets:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = ["//common/base"],
)
