load("//tools:python.bzl", "py_library")

py_library(
    name = "cli",
    srcs = glob(["*.py"]),
    visibility = [
        "//tools:models",
        "//tools:users",
    ],
    deps = [
        "//common:hardware",
        "//common/base",
        "//common/language",
        "//common/parallel",
        "//common/runs",
        "//common/training",
        "//tokenize",
    ],
)
