# shellcheck shell=sh
# Each example starts here. It enters the output folder, and finds a way to run the tools.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
output=${1:-$(mktemp -d)}
mkdir -p "$output"
cd "$output"
echo "Working in $PWD" >&2

if ! command -v longloom >/dev/null; then
    longloom() {
        folder=$1 tool=$2
        shift 2
        (cd "$checkout" && ./bazel build --ui_event_filters=-info --show_result=0 "//$folder:$tool")
        "$checkout/bazel-bin/$folder/$tool" "$@"
    }
fi

# Prints the source of some modules of Python's standard library: a text that every machine has.
source_of() {
    python3 -c 'import importlib, inspect, sys
for name in sys.argv[1:]: print(inspect.getsource(importlib.import_module(name)))' "$@"
}
