load("//tools:python.bzl", "py_binary")

# Manual, so that //... does not install the peers.
py_binary(
    name = "reformer",
    srcs = [
        "reformer.py",
        "side_by_side.py",
    ],
    data = glob(["peers/reformer_*.py"]),
    programs = {"@peers//:path": "LONGLOOM_PEER_PYTHON"},
    tags = ["manual"],
    deps = ["//reformer"],
)

py_binary(
    name = "htrans",
    srcs = [
        "htrans.py",
        "side_by_side.py",
    ],
    data = ["peers/htrans_plain_jax.py"],
    deps = ["//htrans"],
)

py_binary(
    name = "htrans_presets",
    srcs = [
        "htrans_presets.py",
        "side_by_side.py",
    ],
    deps = ["//htrans"],
)

py_binary(
    name = "gpt2_qa",
    srcs = [
        "gpt2_qa.py",
        "side_by_side.py",
    ],
    data = ["peers/gpt2_transformers.py"],
    programs = {"@peers//:path": "LONGLOOM_PEER_PYTHON"},
    tags = ["manual"],
    deps = ["//gpt2_qa"],
)

py_binary(
    name = "tokenize",
    srcs = [
        "japanese.py",
        "side_by_side.py",
    ],
    data = ["peers/swe_transformers.py"],
    programs = {"@peers//:path": "LONGLOOM_PEER_PYTHON"},
    tags = ["manual"],
    deps = ["//tokenize"],
)

py_binary(
    name = "spout_lm",
    srcs = [
        "side_by_side.py",
        "spout_lm.py",
    ],
    data = ["peers/spout_transformers.py"],
    main = "spout_lm.py",
    programs = {"@peers//:path": "LONGLOOM_PEER_PYTHON"},
    tags = ["manual"],
    deps = ["//spout_lm"],
)

py_binary(
    name = "spout_authors",
    srcs = [
        "side_by_side.py",
        "spout_authors.py",
    ],
    main = "spout_authors.py",
    deps = ["//spout_lm"],
)
