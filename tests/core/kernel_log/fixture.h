#ifndef LATTICE_TESTS_CORE_KERNEL_LOG_FIXTURE_H
#define LATTICE_TESTS_CORE_KERNEL_LOG_FIXTURE_H

#include <lattice/kernel_log.h>

#include "../../support/test.h"

enum {
    MOST_SEEN = 128
};

/* What the last scanner has found. */
extern struct seen {
    char summary[8192]; /* "KIND CODE PCI ACTION" of each, parted by "; ". */
    size_t count;
    uint64_t line_count, quoted_count;
    struct seen_finding {
        char kind[32], code[32], pci[32], host[64], text[1100];
        char event[512]; /* "CHECK CODE KEY=VALUE...", and "healthy" or "fatal". */
        uint64_t line, count;
        uint32_t action;
        bool is_fatal;
    } findings[MOST_SEEN];
} seen;

/* `options` needs no size or callback. */
lattice_kernel_log *new_scanner(lattice_kernel_log_options options);
/* These end the scanner, and return the summary. */
const char *finish_scanner(lattice_kernel_log *log);
const char *scan_in_chunks(const char *text, size_t size, size_t chunk_size);
/* Also checks that single bytes give the same. */
const char *scan(const char *text);

#endif
