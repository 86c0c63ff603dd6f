/* A daemon's side of a child that takes one request and answers with a ReadReply. */
#ifndef LATTICE_SYSTEM_LOGS_ERRAND_H
#define LATTICE_SYSTEM_LOGS_ERRAND_H

#include "core/message/message.h"
#include "system/os/reaper.h"
#include "system/s3/config.h"

/* Set `done`, and zero the rest. It can be used again. */
struct lattice__log_errand {
    /* Also for a child that gave no answer. It may free the errand, or start it again. */
    void (*done)(struct lattice__log_errand *errand, PB(ReadReply) *reply);
    struct lattice__watch *watch; /* NULL while it is idle. */
    struct lattice__buffer reply;
    int fd;
};

/* The child is killed after `limit_ms`, unless that is 0. */
lattice_status lattice__log_errand_start(struct lattice__log_errand *errand,
                                         struct lattice__reaper *reaper, const char *const *argv,
                                         const void *request, uint64_t limit_ms,
                                         lattice_error *error);
void lattice__log_errand_cancel(struct lattice__log_errand *errand);

/* What lattice-logger needs of a daemon's settings. The first two may be NULL. */
struct lattice__logger_site {
    const char *program_dir, *archive_url;
    const struct lattice__s3_config *s3;
    struct lattice__reaper *reaper;
};
lattice_status lattice__logger_site_check(const struct lattice__logger_site *site,
                                          lattice_error *error);
lattice_status lattice__logger_start(const struct lattice__logger_site *site, PB(LoggerOrder) order,
                                     struct lattice__log_errand *errand, lattice_error *error);
/* Fails with the logger's own failure, too. */
lattice_status lattice__logger_take_page(const PB(ReadReply) *reply, struct lattice__arena *arena,
                                         PB(LogPage) **page, lattice_error *error);

#endif
