load("//tools:python.bzl", "py_tools")

py_tools(
    name = "htrans",
    data = glob(["configs/**/*.gin"]),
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
