load("//tools:python.bzl", "py_tests")

py_tests(
    name = "runs",
    deps = [
        "//common:hardware",
        "//common/runs",
    ],
)
