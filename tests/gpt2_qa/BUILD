load("//tools:python.bzl", "py_tests")

py_tests(
    name = "gpt2_qa",
    data = [
        "small.py",
        "transformers_reference.py",
    ],
    tags = {
        "japanese_test": "slow",
        "pretrained_test": "hub",
        "training_test": "slow",
        "transformers_test": "peer",
    },
    deps = ["//gpt2_qa"],
)
