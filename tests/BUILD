load("//tools:python.bzl", "py_library")

py_library(
    name = "support",
    srcs = ["conftest.py"] + glob(["support/*.py"]),
    data = ["//:pyproject.toml"],
    visibility = ["//tests:__subpackages__"],
)
