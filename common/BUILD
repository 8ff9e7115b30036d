load("//tools:python.bzl", "py_library", "py_tools")

py_library(
    name = "hardware",
    srcs = ["hardware.py"],
    visibility = [
        "//common/cli:__pkg__",
        "//common/language:__pkg__",
        "//common/training:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common/base",
        "//common/parallel",
    ],
)

py_tools(
    name = "common",
    tools = [
        "devices",
        "report",
    ],
    visibility = ["//tools:users"],
    deps = [
        ":hardware",
        "//common/base",
        "//common/runs",
    ],
)
