workspace(name = "longloom")

load("//tools:environments.bzl", "conda_program", "python_environment")

python_environment(
    name = "python",
    requirements = "//:requirements_lock.txt",
)

# PyTorch and Transformers. Only benchmarks and tests tagged `peer` fetch them.
python_environment(
    name = "peers",
    locked = False,
    requirements = "//benchmarks:peers/requirements.txt",
)

conda_program(
    name = "buildifier",
    version = "8",
)
