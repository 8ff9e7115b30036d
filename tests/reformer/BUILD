load("//tools:python.bzl", "py_tests")

py_tests(
    name = "reformer",
    data = [
        "small.py",
        "transformers_reference.py",
    ],
    tags = {
        "books_test": "slow",
        "duplication_test": "slow",
        "memory_test": "slow",
        "transformers_test": "peer",
        "trax_test": "peer",
    },
    deps = ["//reformer"],
)
