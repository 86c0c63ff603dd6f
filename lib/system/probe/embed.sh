#!/bin/sh
# Prints a fatbin as C, aligned as the driver needs it. Without one, the array is empty.
# Usage: embed.sh [FATBIN]
set -eu
echo '#include <stddef.h>'
echo '_Alignas(16) const unsigned char lattice__kernels[] = {'
od -A n -v -t u1 "${1:-/dev/null}" | sed 's/[0-9][0-9]*/&,/g'
echo '0 };'
echo 'const size_t lattice__kernels_size = sizeof(lattice__kernels) - 1;'
