#!/usr/bin/env bash
# Installs a wheel of this checkout, or the pip requirement given, into a new environment outside it,
# and builds the examples there with both commands, offline. The dependencies are borrowed from .venv.
# A second environment, with the light install, then reads those caches.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
site_packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

if [ $# -eq 0 ]; then
  "$root/.venv/bin/pip" wheel --quiet --no-deps --no-build-isolation --wheel-dir "$work" "$root"
  set -- "$work"/batchmill-*.whl
fi
requirement=$1
if [ -e "$1" ]; then requirement=$(cd "$(dirname "$1")" && pwd)/$(basename "$1"); fi # it is used from another folder
"$root/.venv/bin/python" -m venv "$work/env"
"$work/env/bin/pip" install --quiet --no-deps "$requirement"
# A folder that a .pth file adds has its own .pth files ignored, so the editable install stays out.
site_packages "$root/.venv" > "$(site_packages "$work/env")/borrowed.pth"
test -f "$(site_packages "$work/env")/batchmill/py.typed"
test ! -e "$(site_packages "$work/env")/tasks" # that name is left to the user

mkdir -p "$work/project/tasks" "$work/project/lib"
cd "$work/project"
echo 'raise SystemExit("imported the wrong package")' | tee tasks/__init__.py > lib/__init__.py
unset PYTHONPATH PREFECT_API_URL
export PREFECT_HOME="$work/prefect" HF_HOME="$work/hub" HF_HUB_OFFLINE=1
"$work/env/bin/python" -c "import batchmill; assert 'site-packages' in batchmill.__file__, batchmill.__file__"
if command -v "${CC:-cc}" > /dev/null; then loops="loops: in use"; else loops="loops: not in use"; fi
"$work/env/bin/batchmill" --version | grep "$loops"
"$work/env/bin/batchmill" build --out first 2> build.log || { cat build.log; exit 1; }
"$work/env/bin/python" -m flows.build_all --out second 2> build.log || { cat build.log; exit 1; }
for kind in text graph_qa region_text visual_dialog image_text chat corpus text_pairs; do
  "$work/env/bin/batchmill" verify "first/$kind"
  "$work/env/bin/batchmill" verify "second/$kind"
done
"$work/env/bin/batchmill" report first/image_text

# The light install: the same wheel, beside links to only what requirements-light.txt brings.
"$root/.venv/bin/python" -m venv --without-pip "$work/light"
"$work/env/bin/pip" --python "$work/light/bin/python" install --quiet --no-deps "$requirement"
"$root/.venv/bin/python" "$root/scripts/link_packages.py" "$root/requirements-light.txt" "$(site_packages "$work/light")"
"$work/light/bin/python" "$root/scripts/check_light_install.py" first
