/* What a job and its stewards tell each other: through a page of memory on each node, and through
 * files in a directory of the attempt's that all of its nodes see. doc/checkpoints.md describes
 * both. */
#ifndef LATTICE_SYSTEM_CHECKPOINT_EXCHANGE_H
#define LATTICE_SYSTEM_CHECKPOINT_EXCHANGE_H

#include <stdatomic.h>
#include <stdint.h>

#include "system/os/file.h"

#define LATTICE__DIR_VARIABLE "LATTICE_CHECKPOINT_DIR"
#define LATTICE__DONE_VARIABLE "LATTICE_CHECKPOINT_DONE"
#define LATTICE__NEXT_VARIABLE "LATTICE_CHECKPOINT_NEXT"
#define LATTICE__RESUME_VARIABLE "LATTICE_CHECKPOINT_RESUME"
#define LATTICE__PAGE_VARIABLE "LATTICE_CHECKPOINT_SHMEM"

/* From the job. */
#define LATTICE__DONE_MARK "done"
#define LATTICE__STARTED_MARK "started"
#define LATTICE__FAILED_MARK "failed" /* Holds the reason. */
#define LATTICE__DEFER_MARK "defer"   /* Holds milliseconds. */
#define LATTICE__NEXT_DIRECTORY "next"
/* Followed by when it was begun, a dot and anything: a directory that the job has finished. */
#define LATTICE__WHOLE_PREFIX "whole."
#define LATTICE__DMTCP_PORT_MARK "dmtcp-port"

/* In the attempt's directory of the spool. */
#define LATTICE__PAGE_FILE "checkpoint-page"

enum {
    LATTICE__PAGE_MAGIC = 0x504b434c, /* "LCKP" */
    LATTICE__PAGE_VERSION = 1,
    LATTICE__PAGE_BYTES = 4096,
};

struct lattice__page {
    uint32_t magic, version;
    _Atomic uint32_t hint; /* A futex. 0, or a number that no earlier hint of the attempt had. */
    _Atomic uint32_t stops, reason, max_deferral_ms;
    uint32_t reserved[2];
    /* The job sets these, and the steward clears them. */
    _Atomic uint32_t started, done, failed, defer_ms;
};

struct lattice__hint {
    uint32_t number, stops, reason, max_deferral_ms;
};

/* Fails with SYSTEM, or with UNSUPPORTED for a file that is no page of this version. */
lattice_status lattice__page_map(const char *path, struct lattice__page **page,
                                 lattice_error *error);
/* Accepts NULL. */
void lattice__page_unmap(struct lattice__page *page);
void lattice__page_show(struct lattice__page *page, const struct lattice__hint *hint);
/* Returns early if the hint is not `seen`. False if a signal was handled. */
bool lattice__page_wait(const struct lattice__page *page, uint32_t seen, uint64_t timeout_ms);

lattice_status lattice__mark_put(const char *exchange, const char *name, const char *text,
                                 lattice_error *error);
/* Reads as much of a mark as fits, without its line end. False if there is none. */
bool lattice__mark_read(const char *exchange, const char *name, char *text, size_t capacity);
/* The same, and removes it. */
bool lattice__mark_take(const char *exchange, const char *name, char *text, size_t capacity);

/* From the first node's steward to the others'. */
lattice_status lattice__hint_post(const char *exchange, const struct lattice__hint *hint,
                                  lattice_error *error);
/* Zeroed if there is none. */
struct lattice__hint lattice__hint_fetch(const char *exchange);

#endif
