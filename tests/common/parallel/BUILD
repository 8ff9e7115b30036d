load("//tools:python.bzl", "py_tests")

py_tests(
    name = "parallel",
    deps = ["//common/training"],
)
