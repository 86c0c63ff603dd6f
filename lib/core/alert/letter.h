/* Mail as it goes over the wire, and who may get it. */
#ifndef LATTICE_CORE_ALERT_LETTER_H
#define LATTICE_CORE_ALERT_LETTER_H

#include "core/alert/alert.h"

/* With its headers, in ASCII and short lines that end in CRLF, whatever the subject and the body
 * hold. The addresses must have been checked. SMTP's doubling of dots is left to the sender. */
void lattice__letter_write(const PB(Letter) *letter, const char *from,
                           struct lattice__buffer *mail);

struct lattice__mail_rules {
    const char *cluster;
    const char *domain; /* For a name without one. It is always allowed. */
    /* Ended by NULL; "*.example.org" stands for all below that. NULL allows any. */
    const char *const *allowed_domains;
    uint64_t per_hour; /* For one user's jobs. */
};

struct lattice__recipient {
    char text[512];
    bool is_allowed;
};
/* Takes the next of a job's mail_user, and moves past it. False at the end. */
bool lattice__recipient_next(const struct lattice__mail_rules *rules, const char **cursor,
                             struct lattice__recipient *address);

#endif
