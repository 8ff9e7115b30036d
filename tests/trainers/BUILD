load("//tools:python.bzl", "py_tests")

py_tests(
    name = "trainers",
    data = [
        "conftest.py",
        "families.py",
    ],
    tags = {
        "bucket_test": "slow",
        "check_test": "slow",
        "far_context_test": "slow",
        "faults_test": "slow",
        "full_size_test": "slow",
        "kills_test": "slow",
        "meshes_test": "slow",
        "serving_test": "slow",
    },
    deps = [
        "//common",
        "//common:check",
        "//gpt2_qa",
        "//htrans",
        "//reformer",
        "//spout_lm",
        "//tagger",
    ],
)
