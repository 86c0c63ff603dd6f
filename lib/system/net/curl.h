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

/* Takes the next bytes of a body. */
typedef lattice_status lattice__sink(void *userdata, const void *bytes, size_t size,
                                     lattice_error *error);
/* Gives exactly `size` bytes of a body, from `offset`. It may be asked for them again. */
typedef lattice_status lattice__source(void *userdata, uint64_t offset, void *room, size_t size,
                                       lattice_error *error);

struct lattice__fetch {
    const char *method;         /* NULL: GET, POST with a body, or PUT with a source. */
    const char *url;            /* http or https. No redirect is followed. */
    const char *const *headers; /* "Name: value", ended by NULL. May be NULL, like the rest. */
    const char *body;
    const char *ca_file, *cert_file, *key_file;
    uint64_t limit_ms;  /* 0 selects 10 s, or no limit if there is a `stall_ms`. */
    size_t limit_bytes; /* Of the answer's body. 0 selects 8 MiB. */
    int cancel_fd;      /* Ends the call once it is readable. -1: none. */
    bool is_direct;     /* Uses no proxy that the environment names. */
    bool is_path_exact; /* "." and ".." in the URL are sent as they are. */

    /* For bodies of any size. If a callback fails, the call ends with its status and error. */
    lattice__source *source; /* In place of `body`. */
    uint64_t source_bytes;
    /* Takes the body of a 2xx answer, without `limit_bytes`. It may read the status and headers of
     * `fetched`. The body of another answer is kept as usual. */
    lattice__sink *sink;
    void *userdata;
    uint64_t stall_ms; /* Fails with TIMEOUT once no byte has moved for so long. */
};

struct lattice__fetched {
    long status;
    uint64_t retry_after_ms; /* 0 if the server did not say. */
    struct lattice__buffer body;
    struct lattice__buffer headers; /* Each "Name: value" is ended by a NUL. */
    /* These say more about a failure. */
    bool is_untrusted; /* The server's certificate could not be verified. */
    bool has_callback_failed;
};
/* The value of the first header with that name, in any case, or NULL. */
const char *lattice__fetched_get_header(const struct lattice__fetched *fetched, const char *name);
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
