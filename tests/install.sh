#!/bin/sh
# Installs the library and the package as users do, outside the checkout, and uses each of them.
set -eu
project=$(cd "$(dirname "$0")/.." && pwd)
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cd "$place"

meson setup build "$project" --prefix "$place/prefix" --libdir lib >/dev/null
meson install -C build --quiet >/dev/null
export PKG_CONFIG_PATH="$place/prefix/lib/pkgconfig"
# shellcheck disable=SC2046
{
    "${CC:-cc}" -std=c11 -Wall -Werror "$project/examples/lines.c" -o shared \
        $(pkg-config --cflags --libs headrace)
    "${CC:-cc}" -static "$project/examples/lines.c" -o static \
        $(pkg-config --static --cflags --libs headrace)
    "${CC:-cc}" -std=c11 -Wall -Werror "$project/examples/images.c" -o images \
        $(pkg-config --cflags --libs headrace)
}
expected="$(wc -l <"$project/LICENSE") lines, $(wc -c <"$project/LICENSE") bytes"
for program in shared static; do
    LD_LIBRARY_PATH=prefix/lib timeout 60 "./$program" "$project/LICENSE" | grep "$expected"
done
mkdir -p colours/red
python -c 'from PIL import Image
for name in ("a.jpg", "b.png"):
    Image.new("RGB", (40, 30), (254, 0, 0)).save(f"colours/red/{name}")'
expected="of red, and its channels average 2.23 -2.04 -1.80 2 images, 1 batches"
LD_LIBRARY_PATH=prefix/lib timeout 60 ./images colours | tr '\n' ' ' | grep "$expected"

python -m venv environment
environment/bin/python -m pip --disable-pip-version-check install --quiet "$project"
timeout 60 environment/bin/python - <<'END'
import importlib.util

import headrace

assert importlib.util.find_spec("torch") is None
batches = list(headrace.Loader(range(100), batch_size=10, shuffle=True, num_workers=2))
assert sorted(row for batch in batches for row in batch) == list(range(100))
print("headrace", headrace.__version__, "works without torch")
END
