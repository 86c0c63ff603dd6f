/* Where the kernel's messages come from. */
#ifndef LATTICE_SYSTEM_HEALTH_KERNEL_READER_H
#define LATTICE_SYSTEM_HEALTH_KERNEL_READER_H

#include <lattice/kernel_log.h>

#include "system/health/source.h"

enum {
    LATTICE__LONGEST_LOG_POSITION = 400
};

struct lattice__log_reader {
    const struct lattice__source_context *context;
    const char *path; /* NULL selects the usual place. */
    bool trusts_root; /* Takes the records that root has written to /dev/kmsg too. */
    lattice_kernel_log *scanner;

    /* A line of text that says what has been read; empty if nothing has. */
    char position[LATTICE__LONGEST_LOG_POSITION];
    uint64_t message_ms; /* When the message that is being scanned was logged; 0: now. */
    uint64_t lost_count; /* Of messages that were overwritten unread. The source zeroes it. */
    char caveat[96];     /* What was gone before anything was read. */
    int wake_fd;         /* Or -1. */
    void *own;           /* NULL until it is attached. */
};

struct lattice__log_kind {
    const char *name;
    bool outlives_boot; /* So its position does. */
    /* Opens the log, at `position`. If that fails, it may be called again after `detach`. */
    lattice_status (*attach)(struct lattice__log_reader *reader, lattice_error *error);
    /* Gives the scanner all that has come, without waiting for more. */
    lattice_status (*read)(struct lattice__log_reader *reader, lattice_error *error);
    /* Releases what `own` holds. */
    void (*detach)(struct lattice__log_reader *reader);
};

extern const struct lattice__log_kind lattice__kmsg_log, lattice__journal_log, lattice__file_log;

/* Gives the scanner the journal's kernel messages whose own timestamps lie between these two. */
lattice_status lattice__journal_read_between(struct lattice__log_reader *reader, uint64_t after_us,
                                             uint64_t before_us, lattice_error *error);

/* Fails with NOT_FOUND, DENIED or SYSTEM. A FIFO is opened so that it never comes to an end. */
lattice_status lattice__log_open(const char *path, const char *hint, int *fd, lattice_error *error);

/* Reads the source's section of the settings, and makes the scanner, to which `options` gives the
 * callback. */
lattice_status lattice__log_reader_configure(struct lattice__log_reader *reader,
                                             const struct lattice__value *settings,
                                             lattice_kernel_log_options options,
                                             const struct lattice__log_kind **kind,
                                             lattice_error *error);

#endif
