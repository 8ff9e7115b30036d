load("//tools:python.bzl", "py_library")

py_library(
    name = "parallel",
    srcs = glob(["*.py"]),
    visibility = [
        "//common:__pkg__",
        "//common/cli:__pkg__",
        "//common/language:__pkg__",
        "//common/runs:__pkg__",
        "//common/training:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common/base",
        "//common/nn",
    ],
)
