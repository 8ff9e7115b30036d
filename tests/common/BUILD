load("//tools:python.bzl", "py_tests")

py_tests(
    name = "common",
    deps = [
        "//common",
        "//common/training",
    ],
)
