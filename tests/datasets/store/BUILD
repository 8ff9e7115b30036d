load("//tools:python.bzl", "py_tests")

py_tests(
    name = "store",
    deps = ["//datasets"],
)
