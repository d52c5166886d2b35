# Sourced by the other scripts. Installs the locked dependencies into .venv, activates it, and
# moves to the repository's root. Arguments go to `uv sync`. Needs only Python 3.11 or newer.
setup() {
  cd "$(dirname "${BASH_SOURCE[0]}")/.."
  local python="${PYTHON:-python3}"
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "jchgen needs Python 3.11 or newer. Set PYTHON to such an interpreter." >&2
    exit 2
  fi
  if [ ! -x .uv/bin/uv ]; then
    "$python" -m venv .uv
    .uv/bin/pip install --quiet uv
  fi
  [ -d .venv ] || .uv/bin/uv venv --quiet --python .uv/bin/python .venv
  # --inexact keeps what the user has installed besides, such as an extra.
  .uv/bin/uv sync --quiet --frozen --inexact --compile-bytecode "$@"
  source .venv/bin/activate
}
