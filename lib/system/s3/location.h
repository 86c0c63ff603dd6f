/* Where an object is. Nothing here does any I/O. */
#ifndef LATTICE_SYSTEM_S3_LOCATION_H
#define LATTICE_SYSTEM_S3_LOCATION_H

#include <stdbool.h>

#include <lattice/error.h>

enum {
    LATTICE__S3_LONGEST_BUCKET = 63,
    LATTICE__S3_LONGEST_KEY = 1024,
};

struct lattice__s3_location {
    char bucket[LATTICE__S3_LONGEST_BUCKET + 1];
    char key[LATTICE__S3_LONGEST_KEY + 1]; /* Or a prefix of keys, which may be empty. */
};

/* Whether `text` starts with s3://. */
bool lattice__s3_is_url(const char *text);
/* s3://BUCKET/KEY. The key is taken as it stands: '%', '?' and '#' are themselves. */
lattice_status lattice__s3_location_parse(const char *url, struct lattice__s3_location *location,
                                          lattice_error *error);
/* Adds `name` to the key, after a '/' unless that is empty or ends in one. So an empty name gives
 * the prefix of what lies below. `joined` may be `folder`. */
lattice_status lattice__s3_location_join(const struct lattice__s3_location *folder,
                                         const char *name, struct lattice__s3_location *joined,
                                         lattice_error *error);

struct lattice__s3_url {
    char text[sizeof("s3://") + sizeof(struct lattice__s3_location)];
};
struct lattice__s3_url lattice__s3_url(const struct lattice__s3_location *location);

/* The place of `key` in a copy of the folder `prefix`, which is empty or ends in '/'. `*path`
 * points into `key`. It ends in '/' or is empty if the key only marks a folder. No two keys get one
 * path. Fails with INVALID for a key outside the prefix, or with a part that is "..", ".", empty or
 * too long for a file's name. */
lattice_status lattice__s3_key_to_path(const char *prefix, const char *key, const char **path,
                                       lattice_error *error);

#endif
