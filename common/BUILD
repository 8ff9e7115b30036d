load("//tools:python.bzl", "py_binary", "py_library", "py_tools")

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
        "shrink",
    ],
    visibility = ["//tools:users"],
    deps = [
        ":hardware",
        "//common/base",
        "//common/runs",
    ],
)

# The one program that needs every model. It finds them by name.
py_binary(
    name = "check",
    srcs = ["check.py"],
    visibility = ["//visibility:public"],
    deps = [
        "//gpt2_qa",
        "//htrans",
        "//reformer",
        "//spout_lm",
        "//tagger",
    ],
)
