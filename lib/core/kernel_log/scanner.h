/* lines.c cuts bytes into lines, prefix.c and the readers make a note of each, scanner.c relates it
 * to those before, and finding.c tells the caller. */
#ifndef LATTICE_CORE_KERNEL_LOG_SCANNER_H
#define LATTICE_CORE_KERNEL_LOG_SCANNER_H

#include "base/arena.h"
#include "core/kernel_log/kernel_log.h"
#include "core/kernel_log/note.h"
#include "core/kernel_log/search.h"

enum {
    LONGEST_LINE = 16384,
    LONGEST_HELD_LINE = 1024,
    MOST_DEVICES = 512,
    PCI_CAPACITY = 20,
    UUID_CAPACITY = 48,
    HOST_CAPACITY = 256,
};

/* What is remembered of a GPU, or without an address of its host. A line of 0 is none. */
struct device {
    uint64_t host; /* A hash of its name. */
    char pci[PCI_CAPACITY];
    char uuid[UUID_CAPACITY];
    uint64_t fell_line, fell_us; /* Of its Xid 79. */
    bool has_smoothing_off, has_other_fault;

    char named_pci[PCI_CAPACITY]; /* The GPU of a message whose other lines are still to come. */
    uint64_t named_line, named_us, lockup_line;
};

struct lattice_kernel_log {
    lattice_kernel_log_options options;
    struct lattice__arena arena; /* Holds the overrides. */
    struct keyword_sieve sieve;
    struct syslog_head head;
    uint64_t line_count, quoted_count, first_quoted_line;

    uint64_t keys[MOST_DEVICES];
    struct device devices[MOST_DEVICES];
    size_t devices_added;            /* Past the most, each replaces the oldest. */
    char naming_host[HOST_CAPACITY]; /* Of the last NOTE_GPU_NAMED. */

    char partial[LONGEST_LINE]; /* A line whose end has not been fed yet. */
    size_t partial_size;
    bool has_partial;
    char plain[LONGEST_LINE];     /* A line without its colours. */
    char held[LONGEST_HELD_LINE]; /* A line whose note `may_go_on`. */
    size_t held_size;
    uint64_t held_line;
};

void lattice__kernel_consider(lattice_kernel_log *log, uint64_t line, const struct prefix *prefix,
                              struct note *note);

/* devices.c */

/* Adds one if need be, which may replace another. `pci` is empty for the host itself. */
struct device *lattice__kernel_device(lattice_kernel_log *log, struct span host, struct span pci);
struct device *lattice__kernel_device_with_uuid(lattice_kernel_log *log, struct span host,
                                                struct span uuid);
void lattice__kernel_forget_host(lattice_kernel_log *log, struct span host);

/* overrides.c */

lattice_status lattice__kernel_copy_overrides(lattice_kernel_log *log, lattice_error *error);
/* False if the note is to be dropped. */
bool lattice__kernel_apply_overrides(const lattice_kernel_log *log, struct note *note);

/* finding.c: `gpu` may be NULL. */
void lattice__kernel_report(const lattice_kernel_log *log, uint64_t line,
                            const struct prefix *prefix, const struct note *note,
                            const struct device *gpu);

#endif
