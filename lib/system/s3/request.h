/* One request, signed and tried again. Only for the files of this folder. */
#ifndef LATTICE_SYSTEM_S3_REQUEST_H
#define LATTICE_SYSTEM_S3_REQUEST_H

#include "base/error.h"
#include "system/s3/s3.h"
#include "system/s3/signature.h"
#include "system/s3/xml.h"

struct lattice__s3 {
    struct lattice__s3_options options;
    struct lattice__s3_config config; /* With its defaults. */
    struct lattice__s3_endpoint endpoint;
    struct lattice__s3_credentials credentials;
    bool loads_credentials;
    struct lattice__s3_crypto crypto;
    struct lattice__xml_reader *xml;
    struct lattice__curl *curl;
};

struct lattice__s3_request {
    const char *action; /* "read", as in "cannot read s3://...". */
    const char *method;
    const struct lattice__s3_location *location;
    bool is_for_bucket;     /* The key is only for messages. */
    const char *query;      /* As it is signed. May be NULL, like the rest. */
    const char *headers[4]; /* As they are signed. */
    const char *answer;     /* The root of the XML that success brings. */

    const char *body;
    lattice__source *source;
    uint64_t source_bytes;
    const char *source_sha256;
    lattice__sink *sink;
    void *userdata;
};

struct lattice__s3_reply {
    struct lattice__fetched fetched;
    struct lattice__arena arena;
    struct lattice__xml_element *root;
    bool is_passing; /* The failure may be gone at the next try. */
};
void lattice__s3_reply_clear(struct lattice__s3_reply *reply);
#define lattice__s3_reply_clear_at_exit lattice__s3_reply_clear

/* Zero it at first, and after any progress. */
struct lattice__s3_patience {
    uint64_t since_ms, pause_ms;
};

/* Tries once, after clearing `reply`. `error` must not be NULL. */
lattice_status lattice__s3_try(struct lattice__s3 *s3, const struct lattice__s3_request *request,
                               struct lattice__s3_reply *reply, lattice_error *error);
/* After a failed try: pauses and succeeds if another is worthwhile, or else hands on `failure`. */
lattice_status lattice__s3_await_retry(struct lattice__s3 *s3,
                                       const struct lattice__s3_reply *reply,
                                       const lattice_error *failure,
                                       struct lattice__s3_patience *patience, lattice_error *error);
/* Both, until it is settled. */
lattice_status lattice__s3_call(struct lattice__s3 *s3, const struct lattice__s3_request *request,
                                struct lattice__s3_reply *reply, lattice_error *error);
/* Waits so long, and fails with CANCELLED as soon as the client is. */
lattice_status lattice__s3_pause(const struct lattice__s3 *s3, uint64_t ms, lattice_error *error);
/* Puts "cannot ACTION URL" before the message, and returns `status`. */
lattice_status lattice__s3_blame(const struct lattice__s3_request *request, lattice_status status,
                                 lattice_error *error);
/* Takes off the quotes. One that is missing, too long or unfit for a header becomes empty. */
void lattice__s3_set_etag(struct lattice__s3_object *object, const char *text);

/* refusal.c: describes an answer that is not a success, and sets `is_passing`. */
lattice_status lattice__s3_describe_refusal(struct lattice__s3_reply *reply, lattice_error *error);

/* list.c: visits one page's entries. */
lattice_status lattice__s3_visit_page(const struct lattice__xml_element *page, const char *bucket,
                                      lattice__s3_visitor *visit, void *userdata,
                                      lattice_error *error);

#endif
