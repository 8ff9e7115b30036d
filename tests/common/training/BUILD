load("//tools:python.bzl", "py_tests")

py_tests(
    name = "training",
    deps = [
        "//common",
        "//common/training",
    ],
)
