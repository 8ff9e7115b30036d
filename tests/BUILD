load("//tools:python.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "support",
    srcs = ["conftest.py"] + glob(["support/*.py"]),
    data = ["//:pyproject.toml"],
    visibility = ["//tests:__subpackages__"],
)

py_binary(
    name = "fuzz",
    srcs = ["fuzz.py"],
    data = [
        "//tests/datasets:input_cases",
        "//tests/tagger:input_cases",
    ],
    deps = ["//tagger"],
)

# It installs the checkout itself, so Bazel cannot tell when to run it again.
py_test(
    name = "install_test",
    timeout = "long",
    srcs = ["install_test.py"],
    data = ["//:WORKSPACE"],
    tags = [
        "external",
        "local",
        "manual",
        "slow",
    ],
    deps = [":support"],
)

# It asks the package index, as the `hub` targets ask the Hub.
py_test(
    name = "wheels_test",
    srcs = ["wheels_test.py"],
    data = ["//:requirements_lock.txt"],
    hub = True,
    tags = [
        "hub",
        "manual",
    ],
    deps = [":support"],
)

[
    py_test(
        name = model + "_example_test",
        timeout = "long",
        srcs = ["examples_test.py"],
        args = [
            "-k",
            model,
        ],
        tags = [
            "manual",
            "slow",
        ],
        deps = [
            ":support",
            "//" + model,
            "//common",
            "//examples",
        ],
    )
    for model in [
        "gpt2_qa",
        "htrans",
        "reformer",
        "spout_lm",
        "tagger",
    ]
]
