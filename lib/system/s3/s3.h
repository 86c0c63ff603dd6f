/* An S3 client. Its calls block, so they belong on a worker's thread or in a child process. Its
 * memory does not grow with an object or a listing.
 *
 * A call tries again through an outage, until it has made no progress for s3.retry_for. Then it
 * fails with UNAVAILABLE or TIMEOUT, and only these two are worth another try. The others are:
 *     NOT_FOUND        there is no such key
 *     INVALID          there is no such bucket, or a setting is wrong
 *     UNAUTHENTICATED  the credentials are missing, wrong or expired, or the clock is off
 *     DENIED           they do not allow this
 *     STATE            the object changed while it was read, or is in cold storage
 *     CORRUPT          a checksum does not match, or the answer makes no sense
 *     LIMIT, CANCELLED, and whatever a callback returns
 * No message holds a secret. */
#ifndef LATTICE_SYSTEM_S3_S3_H
#define LATTICE_SYSTEM_S3_S3_H

#include "system/net/curl.h"
#include "system/s3/credentials.h"
#include "system/s3/location.h"

struct lattice__s3_options {
    const struct lattice__s3_config *config; /* Copied, but its text must outlive the client. */
    int cancel_fd;                           /* Ends any call once it is readable. -1: none. */
    /* NULL: those of `config`, which are read now, and again whenever the server refuses them. */
    const struct lattice__s3_credentials *credentials;
    /* May be NULL. Told of each failure that will be tried again. */
    void (*on_retry)(void *userdata, const lattice_error *failure);
    void *userdata;
};

/* It keeps its connection between calls. Use it from one thread at a time. */
struct lattice__s3;
/* Contacts nobody yet. */
lattice_status lattice__s3_new(const struct lattice__s3_options *options, struct lattice__s3 **out,
                               lattice_error *error);
/* Accepts NULL. */
void lattice__s3_free(struct lattice__s3 *s3);
DEFINE_OWNED(struct lattice__s3, lattice__s3_free)

struct lattice__s3_object {
    uint64_t bytes, modified_ms;
    char etag[128]; /* Without its quotes. It changes with the contents. */
};

lattice_status lattice__s3_head(struct lattice__s3 *s3, const struct lattice__s3_location *location,
                                struct lattice__s3_object *object, lattice_error *error);
/* Succeeds if there is no such key. */
lattice_status lattice__s3_delete(struct lattice__s3 *s3,
                                  const struct lattice__s3_location *location,
                                  lattice_error *error);

/* get.c */

struct lattice__s3_range {
    uint64_t offset;  /* At or past the end, it gives nothing. */
    uint64_t bytes;   /* At most. 0: to the end. */
    const char *etag; /* Unless NULL or empty, fails with STATE if the object has another. */
};

/* Gives `sink` each byte once and in order, resuming after a break. A whole object is checked
 * against its ETag if that is an MD5, so use the bytes only after success. `range` may be NULL. */
lattice_status lattice__s3_get(struct lattice__s3 *s3, const struct lattice__s3_location *location,
                               const struct lattice__s3_range *range, lattice__sink *sink,
                               void *userdata, lattice_error *error);
/* Writes at the descriptor's position. */
lattice_status lattice__s3_get_to_fd(struct lattice__s3 *s3,
                                     const struct lattice__s3_location *location,
                                     const struct lattice__s3_range *range, int fd,
                                     lattice_error *error);
/* Appends to `contents`. Fails with LIMIT once that would pass `limit_bytes`. */
lattice_status lattice__s3_get_bytes(struct lattice__s3 *s3,
                                     const struct lattice__s3_location *location,
                                     size_t limit_bytes, struct lattice__buffer *contents,
                                     lattice_error *error);

/* put.c. The object appears whole or not at all. One above s3.part_size goes in parts, which are
 * dropped after a failure. Each byte is read twice: to sign it, and to send it. */

lattice_status lattice__s3_put(struct lattice__s3 *s3, const struct lattice__s3_location *location,
                               uint64_t bytes, lattice__source *source, void *userdata,
                               lattice_error *error);
/* The first `bytes` of a file, whatever the descriptor's position. */
lattice_status lattice__s3_put_from_fd(struct lattice__s3 *s3,
                                       const struct lattice__s3_location *location, int fd,
                                       uint64_t bytes, lattice_error *error);
lattice_status lattice__s3_put_bytes(struct lattice__s3 *s3,
                                     const struct lattice__s3_location *location, const void *bytes,
                                     size_t size, lattice_error *error);

/* list.c */

struct lattice__s3_entry {
    struct lattice__s3_location location; /* Untrusted: see lattice__s3_key_to_path(). */
    bool is_folder; /* It stands for all keys that start with this one, and has no `object`. */
    struct lattice__s3_object object;
};
/* It may use the client. A failure ends the listing. */
typedef lattice_status lattice__s3_visitor(void *userdata, const struct lattice__s3_entry *entry,
                                           lattice_error *error);

/* Visits every key that starts with that of `prefix`, in the server's order. With a `delimiter`
 * such as "/", the keys that have it after the prefix come as folders. It may be NULL. */
lattice_status lattice__s3_list(struct lattice__s3 *s3, const struct lattice__s3_location *prefix,
                                const char *delimiter, lattice__s3_visitor *visit, void *userdata,
                                lattice_error *error);

#endif
