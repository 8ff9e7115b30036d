load("//tools:python.bzl", "py_tests")

py_tests(
    name = "language",
    deps = ["//common/language"],
)
