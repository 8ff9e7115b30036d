load("//tools:python.bzl", "py_tests")

py_tests(
    name = "htrans",
    data = ["small.py"],
    tags = {
        "recall_test": "slow",
        "segmentation_test": "slow",
    },
    deps = ["//htrans"],
)
