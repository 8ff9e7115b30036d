load("//tools:python.bzl", "py_binary", "py_library")

LLAMA_CPP = {"@llama_server//:path": "LONGLOOM_LLAMA_SERVER"}

py_library(
    name = "workloads",
    srcs = glob(["*.py"]),
    data = glob([
        "faqs/*",
        "peers/*.py",
    ]),
    deps = [
        "//gpt2_qa",
        "//htrans",
        "//reformer",
        "//spout_lm",
        "//tagger",
    ],
)

[
    py_binary(
        name = name,
        srcs = [name + ".py"],
        deps = [":workloads"],
    )
    for name in [
        "faq",
        "far_context",
        "growth",
        "htrans",
        "htrans_presets",
        "profile",
        "serving",
        "spout_authors",
    ]
]

# Manual, so that //... does not install the peers.
[
    py_binary(
        name = name,
        srcs = [{"tokenize": "japanese"}.get(name, name) + ".py"],
        programs = {"@peers//:path": "LONGLOOM_PEER_PYTHON"} | (LLAMA_CPP if name in ("all", "decoding") else {}),
        tags = ["manual"],
        deps = [":workloads"],
    )
    for name in [
        "accelerator",
        "all",
        "decoding",
        "gpt2_qa",
        "pipeline",
        "reformer",
        "spout_lm",
        "tagger",
        "tokenize",
    ]
]
