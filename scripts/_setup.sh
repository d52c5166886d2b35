# Sourced by the other scripts. Installs the locked dependencies into .venv, activates it, and
# moves to the repository's root. Arguments go to `uv sync`.
setup() {
  cd "$(dirname "${BASH_SOURCE[0]}")/.."
  if [ ! -x .uv/bin/uv ]; then
    python3 -m venv .uv
    .uv/bin/pip install --quiet uv
  fi
  # uv finds the Python that .python-version names, or else downloads it.
  # --inexact keeps what the user has installed besides, such as an extra.
  .uv/bin/uv sync --quiet --frozen --inexact --compile-bytecode ${PYTHON:+--python "$PYTHON"} "$@"
  source .venv/bin/activate
}
