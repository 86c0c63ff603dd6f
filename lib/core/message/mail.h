/* A job's `mail_type` and `mail_user`. */
#ifndef LATTICE_CORE_MESSAGE_MAIL_H
#define LATTICE_CORE_MESSAGE_MAIL_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

enum lattice__mail_type {
    LATTICE__MAIL_INVALID_DEPEND = 1 << 0,
    LATTICE__MAIL_BEGIN = 1 << 1,
    LATTICE__MAIL_END = 1 << 2,
    LATTICE__MAIL_FAIL = 1 << 3,
    LATTICE__MAIL_REQUEUE = 1 << 4,
    LATTICE__MAIL_STAGE_OUT = 1 << 5, /* Of a burst buffer, so it never comes. */
    LATTICE__MAIL_TIME_LIMIT = 1 << 6,
    LATTICE__MAIL_TIME_LIMIT_90 = 1 << 7,
    LATTICE__MAIL_TIME_LIMIT_80 = 1 << 8,
    LATTICE__MAIL_TIME_LIMIT_50 = 1 << 9,
    LATTICE__MAIL_ARRAY_TASKS = 1 << 10, /* For each task, and not for the array as a whole. */
};

#define LATTICE__MAIL_TYPES_HINT                                                             \
    "Use NONE, ALL, BEGIN, END, FAIL, REQUEUE, INVALID_DEPEND, ARRAY_TASKS, TIME_LIMIT, or " \
    "TIME_LIMIT_90, _80 or _50."

struct lattice__mail_types {
    uint32_t set;     /* lattice__mail_type values. */
    bool has_none;    /* It has the word NONE, and so the set is empty. */
    bool has_unknown; /* It has a word that was passed over. */
};
/* Words with commas between them, in either case. Accepts NULL. */
struct lattice__mail_types lattice__mail_types_read(const char *text);

struct lattice__mail_words {
    char text[128];
};
/* As scontrol shows them; empty for none. */
struct lattice__mail_words lattice__mail_types_write(uint32_t set);

/* Accepts nothing, or up to 16 addresses with commas between them. Each is NAME or NAME@DOMAIN, and
 * is safe as it is in a header, in SMTP and as a program's argument. Fails with INVALID. */
lattice_status lattice__mail_users_check(const char *text, lattice_error *error);

#endif
