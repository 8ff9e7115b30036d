load("//tools:python.bzl", "py_tools")

py_tools(
    name = "common",
    tools = [
        "devices",
        "report",
    ],
    visibility = [
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common/base",
        "//datasets",
        "//tokenize",
    ],
)
