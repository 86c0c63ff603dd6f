#!/bin/sh
# Runs the interpreter that has PyTorch, JAX and Jupyter, or tells meson that these tests are skipped.
[ -z "${LATTICE_TEST_PYTHON:-}" ] || exec "$LATTICE_TEST_PYTHON" "$@"
echo "Skipped: PyTorch, JAX, Jupyter and the MCP client come from conda-forge: ./dev test --all"
exit 77
