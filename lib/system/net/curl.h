/* Calls to a site's other services. libcurl is opened on first use. They block, so they belong on
 * a thread of their own. */
#ifndef LATTICE_SYSTEM_NET_CURL_H
#define LATTICE_SYSTEM_NET_CURL_H

#include <stdbool.h>
#include <stdint.h>

#include <lattice/error.h>

#include "base/buffer.h"

/* It keeps its connections between calls. Use it from one thread at a time. */
struct lattice__curl;
lattice_status lattice__curl_new(struct lattice__curl **out, lattice_error *error);
/* Accepts NULL. */
void lattice__curl_free(struct lattice__curl *curl);
DEFINE_OWNED(struct lattice__curl, lattice__curl_free)

struct lattice__fetch {
    const char *method;         /* NULL: GET, or POST with a body. */
    const char *url;            /* http or https. No redirect is followed. */
    const char *const *headers; /* "Name: value", ended by NULL. May be NULL, like the rest. */
    const char *body;
    const char *ca_file, *cert_file, *key_file;
    uint64_t limit_ms;  /* 0 selects 10 s. */
    size_t limit_bytes; /* Of the answer's body. 0 selects 8 MiB. */
    int cancel_fd;      /* Ends the call once it is readable. -1: none. */
    bool is_direct;     /* Uses no proxy that the environment names. */
};

struct lattice__fetched {
    long status;
    uint64_t retry_after_ms; /* 0 if the server did not say. */
    struct lattice__buffer body;
};
void lattice__fetched_clear(struct lattice__fetched *fetched);
#define lattice__fetched_clear_at_exit lattice__fetched_clear

/* Fills a zeroed `fetched`, whose body is then not NULL. An answer with any status is a success.
 * Fails with INVALID, UNAVAILABLE, TIMEOUT, LIMIT or CANCELLED. No message has the URL's path or
 * password, which may be secrets. */
lattice_status lattice__curl_fetch(struct lattice__curl *curl, const struct lattice__fetch *fetch,
                                   struct lattice__fetched *fetched, lattice_error *error);

struct lattice__mail {
    const char *url; /* smtp, with STARTTLS, or smtps. No proxy is used. */
    const char *from;
    const char *const *to;       /* Ended by NULL. */
    const char *text;            /* With its headers. Its lines end in CRLF. */
    const char *user, *password; /* May be NULL, like the next. */
    const char *ca_file;
    uint64_t limit_ms; /* These two are as for a fetch. */
    int cancel_fd;
    bool may_be_clear; /* It does without STARTTLS. */
};

struct lattice__mailed {
    char objection[160]; /* The server's last reply of 4xx or 5xx, or empty. */
    bool is_about_mail;  /* That was to its addresses or its text, and not to the connection. */
};

/* Succeeds if the server took it for any recipient. Fails as lattice__curl_fetch() does. */
lattice_status lattice__curl_mail(struct lattice__curl *curl, const struct lattice__mail *mail,
                                  struct lattice__mailed *mailed, lattice_error *error);

#endif
