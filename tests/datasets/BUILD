load("//tools:python.bzl", "py_tests")

py_tests(
    name = "datasets",
    data = glob(["input_cases/**"]),
    deps = ["//datasets"],
)

filegroup(
    name = "input_cases",
    srcs = glob(["input_cases/**"]),
    visibility = ["//tests:__pkg__"],
)
