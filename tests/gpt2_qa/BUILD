load("//tools:python.bzl", "py_tests")

py_tests(
    name = "gpt2_qa",
    data = [
        "architectures_reference.py",
        "bases.py",
        "sentences_reference.py",
        "small.py",
        "t5_reference.py",
        "transformers_reference.py",
    ],
    programs = {
        test: {"@llama_server//:path": "LONGLOOM_LLAMA_SERVER"}
        for test in [
            "architectures_test",
            "smollm_test",
        ]
    },
    tags = {
        "architectures_test": "peer",
        "choices_test": "peer",
        "japanese_test": "slow",
        "pretrained_test": "hub",
        "reranking_test": "peer",
        "smollm_test": "hub",
        "training_test": "slow",
        "transformers_test": "peer",
    },
    deps = [
        "//common",
        "//gpt2_qa",
    ],
)
