"""Repositories that hold a program. Each has a file, `path`, that says where it is."""

_PYTHONS = ["python3", "python3.11", "python3.12", "python3.13"]
_JAX_EXTRAS = {"cuda": "cuda13", "cuda12": "cuda12", "tpu": "tpu"}
_JAX_VERSION = "import importlib.metadata as m; print(m.version('jax'))"

def _run(ctx, arguments):
    result = ctx.execute(arguments, timeout = 3600)
    if result.return_code:
        fail("%s failed:\n%s%s" % (" ".join([str(a) for a in arguments]), result.stdout, result.stderr))
    return result.stdout.strip()

def _publish(ctx, program, identity):
    # Whatever uses the program reads this file, so a new identity reruns its tests.
    ctx.file("path", "%s\n%s\n" % (program, identity), executable = False)
    ctx.file("BUILD", 'exports_files(["path"])\n', executable = False)

def _find_python(ctx):
    for name in _PYTHONS:
        python = ctx.which(name)
        if python and not ctx.execute([python, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]).return_code:
            return _run(ctx, [python, "-c", "import sys; print(sys.executable)"])
    fail("Longloom needs Python 3.11 or newer on the path, as python3.")

def _python_environment(ctx):
    python, requirements = _find_python(ctx), ctx.path(ctx.attr.requirements)
    accelerator = ctx.getenv("LONGLOOM_ACCELERATOR", "") if ctx.attr.locked else ""
    if accelerator and accelerator not in _JAX_EXTRAS:
        fail("LONGLOOM_ACCELERATOR must be cuda, cuda12 or tpu, not %s." % accelerator)
    digest = hash(ctx.read(requirements) + accelerator)
    ctx.report_progress("Installing Python packages, which takes a minute or two")
    if ctx.attr.locked:
        uv = ctx.which("uv")
        if not uv:
            _run(ctx, [python, "-m", "venv", "uv"])
            _run(ctx, ["uv/bin/python", "-m", "pip", "install", "uv"])
            uv = ctx.path("uv/bin/uv")
        _run(ctx, [uv, "venv", "--python", python, "venv"])
        _run(ctx, [uv, "pip", "sync", "--compile-bytecode", "--python", "venv/bin/python", requirements])
        if accelerator:
            wanted = "jax[%s]==%s" % (_JAX_EXTRAS[accelerator], _run(ctx, ["venv/bin/python", "-c", _JAX_VERSION]))
            _run(ctx, [uv, "pip", "install", "--python", "venv/bin/python", wanted])
    else:
        # pip, unlike uv, follows the machine's pip settings, which often choose PyTorch's build.
        _run(ctx, [python, "-m", "venv", "venv"])
        _run(ctx, ["venv/bin/python", "-m", "pip", "install", "-r", requirements])
    _publish(ctx, ctx.path("venv/bin/python"), digest)

python_environment = repository_rule(
    doc = "A virtual environment with the packages of a requirements file.",
    implementation = _python_environment,
    attrs = {
        "locked": attr.bool(default = True, doc = "Whether the file pins every package."),
        "requirements": attr.label(mandatory = True),
    },
)

def _conda_program(ctx):
    name, package = ctx.attr.program or ctx.name, ctx.attr.package or ctx.name
    program = ctx.which(name)
    if not program:
        # A failure here would stop every target, so the one that needs the program reports it.
        result = ctx.execute([ctx.path(ctx.attr._install), package, ctx.attr.version], timeout = 3600)
        program = name if result.return_code else "%s/bin/%s" % (result.stdout.strip(), name)
    _publish(ctx, program, ctx.attr.version)

conda_program = repository_rule(
    doc = "A program: from the path, or else from conda-forge.",
    implementation = _conda_program,
    local = True,
    attrs = {
        "package": attr.string(doc = "Default: the repository's name."),
        "program": attr.string(doc = "Default: the repository's name."),
        "version": attr.string(mandatory = True),
        "_install": attr.label(default = "//tools:conda_install.sh"),
    },
)
