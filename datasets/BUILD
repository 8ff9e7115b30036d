load("//tools:python.bzl", "py_tools")

py_tools(
    name = "datasets",
    tools = [
        "documents",
        "inspect",
        "pairs",
        "records",
    ],
    visibility = [
        "//common/language:__pkg__",
        "//common/nn:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common/base",
        "//tokenize",
    ],
)
