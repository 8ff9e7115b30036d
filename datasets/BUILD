load("//tools:python.bzl", "py_tools")

py_tools(
    name = "datasets",
    tools = [
        "documents",
        "inspect",
        "pairs",
    ],
    visibility = [
        "//common:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common/base",
        "//tokenize",
    ],
)
