load("//tools:python.bzl", "py_tests")

py_tests(
    name = "spout_lm",
    data = [
        "small.py",
        "transformers_reference.py",
    ],
    tags = {
        "original_test": "slow",
        "steering_test": "slow",
        "transformers_test": "peer",
    },
    deps = ["//spout_lm"],
)
