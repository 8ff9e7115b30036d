load("//tools:python.bzl", "py_library")

py_library(
    name = "nn",
    srcs = glob(["*.py"]),
    visibility = [
        "//common/language:__pkg__",
        "//common/parallel:__pkg__",
        "//common/runs:__pkg__",
        "//common/training:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common/base",
        "//datasets",
    ],
)
