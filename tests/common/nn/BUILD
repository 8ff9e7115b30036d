load("//tools:python.bzl", "py_tests")

py_tests(
    name = "nn",
    deps = ["//common/nn"],
)
