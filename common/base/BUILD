load("//tools:python.bzl", "py_library")

py_library(
    name = "base",
    srcs = glob(["*.py"]),
    visibility = ["//visibility:public"],
)
