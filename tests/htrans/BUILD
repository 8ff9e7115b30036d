load("//tools:python.bzl", "py_tests")

py_tests(
    name = "htrans",
    data = ["small.py"],
    deps = ["//htrans"],
)
