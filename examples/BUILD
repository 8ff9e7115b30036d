load("//tools:python.bzl", "py_library")

py_library(
    name = "examples",
    data = glob(["*.sh"]),
    visibility = ["//tools:users"],
)
