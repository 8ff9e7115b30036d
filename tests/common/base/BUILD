load("//tools:python.bzl", "py_tests")

py_tests(
    name = "base",
    deps = ["//common/base"],
)
