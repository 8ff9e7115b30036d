load(":python.bzl", "py_test")

# Imports run one way: users, models, the rooms of common, datasets, tokenize, common/base.
package_group(
    name = "users",
    packages = [
        "//benchmarks/...",
        "//tests/...",
    ],
)

package_group(
    name = "models",
    packages = [
        "//gpt2_qa",
        "//htrans",
        "//reformer",
        "//spout_lm",
        "//tagger",
    ],
)

# These read the checkout itself, so that they see the files which no target lists too.
[
    py_test(
        name = check,
        timeout = "long",
        srcs = ["lint_test.py"],
        args = [
            "-k",
            "test_" + check,
        ],
        data = [
            "//:WORKSPACE",
            "//:pyproject.toml",
        ],
        programs = {"@buildifier//:path": "BUILDIFIER"} if check == "buildifier" else {},
        tags = [
            "external",
            "local",
        ],
    )
    for check in [
        "buildifier",
        "mypy",
        "ruff",
        "shellcheck",
    ]
]
