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

# The judge of GGUF exports, and the peer in decoding. Only targets that name it fetch it.
conda_program(
    name = "llama_server",
    package = "llama.cpp",
    program = "llama-server",
    version = "9222=cpu_mkl_h261e0c4_0",
)
