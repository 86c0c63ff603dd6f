#!/usr/bin/env bash
# Puts the libraries that a wheel's programs need into it, so that it installs on other machines.
# Usage: bundle-wheel.sh WHEEL OUTPUT_DIRECTORY
set -euo pipefail

# libcrypto stays the machine's: it must match the libssl that is opened later, and get its updates.
auditwheel repair --exclude 'libcrypto.so.*' --wheel-dir "$2" "$1"
