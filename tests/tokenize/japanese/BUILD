load("//tools:python.bzl", "py_tests")

py_tests(
    name = "japanese",
    deps = ["//tokenize"],
)
