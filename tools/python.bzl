"""Python rules that need no download. Their attributes have the names that rules_python uses."""

_LAUNCHER = """#!/bin/sh
set -eu
runfiles=$0.runfiles
[ -d "$runfiles" ] || runfiles=$RUNFILES_DIR
runfiles=$(cd "$runfiles" && pwd)
{exports}
export PYTHONPATH="$runfiles" LONGLOOM_RUNFILES="$runfiles"
# Huge pages speed up training on CPU. A later value, the user's, wins.
export GLIBC_TUNABLES="glibc.malloc.hugetlb=1${{GLIBC_TUNABLES:+:$GLIBC_TUNABLES}}"
cd "${{BUILD_WORKING_DIRECTORY:-.}}"
exec "$LONGLOOM_PYTHON" -P -m {module} "$@"
"""

# What a test needs from the user's environment to reach the Hub.
_HUB_VARIABLES = [
    "HF_ENDPOINT",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
    "HTTPS_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
]

SHARED = [
    "//common:hardware",
    "//common/base",
    "//common/cli",
    "//common/language",
    "//common/nn",
    "//common/parallel",
    "//common/runs",
    "//common/training",
    "//common/weights",
    "//datasets",
    "//tokenize",
]

_LIBRARY_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(),
    "srcs": attr.label_list(allow_files = [".py"]),
}

_PROGRAM_ATTRS = _LIBRARY_ATTRS | {
    "programs": attr.label_keyed_string_dict(
        allow_files = True,
        doc = "`path` files of environments.bzl, and the variables that receive their paths.",
    ),
    "_python": attr.label(allow_single_file = True, default = "@python//:path"),
}

_MAIN = {"main": attr.label(allow_single_file = [".py"], doc = "Default: the first of `srcs`.")}

def _runfiles(ctx, files = []):
    own = ctx.runfiles(ctx.files.srcs + ctx.files.data + files)
    return own.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps + ctx.attr.data])

def _launcher(ctx, module):
    paths = {target.files.to_list()[0]: name for target, name in ctx.attr.programs.items()}
    paths[ctx.file._python] = "LONGLOOM_PYTHON"
    exports = [
        'read -r {0} <"$runfiles/longloom/{1}"; export {0}'.format(name, file.short_path)
        for file, name in paths.items()
    ]
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(script, _LAUNCHER.format(exports = "\n".join(exports), module = module), is_executable = True)
    return [DefaultInfo(executable = script, runfiles = _runfiles(ctx, paths.keys()))]

def _library(ctx):
    return [DefaultInfo(runfiles = _runfiles(ctx))]

def _binary(ctx):
    main = ctx.file.main or ctx.files.srcs[0]
    return _launcher(ctx, "longloom." + main.short_path.removesuffix(".py").replace("/", "."))

def _test(ctx):
    launcher = _launcher(ctx, "pytest -p no:cacheprovider " + ctx.files.srcs[0].short_path)
    return launcher + ([RunEnvironmentInfo({"LONGLOOM_TEST_HUB": "1"}, _HUB_VARIABLES)] if ctx.attr.hub else [])

py_library = rule(implementation = _library, attrs = _LIBRARY_ATTRS)
py_binary = rule(implementation = _binary, attrs = _PROGRAM_ATTRS | _MAIN, executable = True)
py_test = rule(implementation = _test, attrs = _PROGRAM_ATTRS | {"hub": attr.bool()}, test = True)

def py_tools(name, tools, **kwargs):
    """A folder's library, and a program for each of its files that `tools` names.

    Args:
      name: The library's name.
      tools: Module names. Anyone may run them.
      **kwargs: The library's `data`, `deps` and `visibility`.
    """
    py_library(name = name, srcs = native.glob(["**/*.py"]), **kwargs)
    for tool in tools:
        py_binary(name = tool, srcs = [tool + ".py"], deps = [name], visibility = ["//visibility:public"])

def py_model(name, tools, data = []):
    """A model folder. It may import all that is shared, and no other model folder may import it.

    Args:
      name: The library's name.
      tools: Module names. Anyone may run them.
      data: Other files that it reads.
    """
    py_tools(
        name = name,
        data = data + native.glob(["preset_history.json"]),
        tools = tools,
        visibility = ["//common:__pkg__", "//tools:users"],
        deps = SHARED,
    )

def py_tests(name, deps, tags = {}, data = [], programs = {}):
    """A target for each *_test.py file of a folder.

    Args:
      name: The name of the suite of the quick ones.
      deps: What they import.
      tags: `slow`, `peer` or `hub` for some of them, by name. `//...` leaves those out.
      data: Other files that they read.
      programs: More `programs` for some of them, by name.
    """
    for file in native.glob(["*_test.py"]):
        test = file.removesuffix(".py")
        tag = tags.get(test)
        py_test(
            name = test,
            srcs = [file],
            data = data,
            deps = deps + ["//tests:support"],
            programs = programs.get(test, {}) | ({"@peers//:path": "LONGLOOM_PEER_PYTHON"} if tag in ("peer", "hub") else {}),
            hub = tag == "hub",
            tags = [tag, "manual"] if tag else [],
            timeout = "eternal" if tag else "long",
        )
    native.test_suite(name = name)
