load("//tools:python.bzl", "py_tests")

py_tests(
    name = "tagger",
    data = [
        "transformers_reference.py",
        "udtools_reference.py",
    ] + glob(
        ["data/**"],
        allow_empty = False,
    ),
    tags = {
        "encoder_test": "peer",
        "pretrained_test": "hub",
        "treebank_test": "slow",
        "udtools_test": "peer",
    },
    deps = ["//tagger"],
)

filegroup(
    name = "input_cases",
    srcs = glob(["data/*.*"]),
    visibility = ["//tests:__pkg__"],
)
