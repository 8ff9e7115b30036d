load("//tools:python.bzl", "py_library")

py_library(
    name = "language",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//common/cli:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common:hardware",
        "//common/base",
        "//common/nn",
        "//common/parallel",
        "//common/runs",
        "//common/training",
        "//common/weights",
        "//datasets",
        "//tokenize",
    ],
)
