load("//tools:python.bzl", "py_library")

py_library(
    name = "weights",
    srcs = glob(["*.py"]),
    visibility = [
        "//common/language:__pkg__",
        "//tools:models",
        "//tools:users",
    ],
    deps = ["//common/base"],
)
