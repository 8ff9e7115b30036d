load("//tools:python.bzl", "py_tests")

py_tests(
    name = "datasets",
    data = glob(["input_cases/**"]),
    deps = ["//datasets"],
)
