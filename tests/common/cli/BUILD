load("//tools:python.bzl", "py_tests")

py_tests(
    name = "cli",
    data = ["toy.py"],
    deps = ["//common/cli"],
)
