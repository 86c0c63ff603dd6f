#include "system/s3/location.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

#define SCHEME "s3://"

bool lattice__s3_is_url(const char *text)
{
    return lattice__text_starts_with(text, SCHEME);
}

/* Wider than AWS's rule for new buckets, since older ones and other stores have capitals and '_'.
 */
static bool is_bucket(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        bool is_inner = i > 0 && i + 1 < length;
        if (!isascii(name[i]) ||
            !(isalnum((unsigned char)name[i]) || (is_inner && strchr("-_.", name[i]))))
            return false;
    }
    return length >= 3 && length <= LATTICE__S3_LONGEST_BUCKET;
}

static lattice_status append_to_key(struct lattice__s3_location *location, const char *text,
                                    lattice_error *error)
{
    size_t length = strlen(location->key), added = strlen(text);
    if (added > LATTICE__S3_LONGEST_KEY - length)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a shorter one.",
                             "a key in the bucket %s would be longer than %d bytes",
                             location->bucket, LATTICE__S3_LONGEST_KEY);
    if (!lattice__text_is_utf8(text, added))
        return lattice__fail(error, LATTICE_ERR_INVALID, "S3 has no such keys.",
                             "the key \"%.150s\" is not UTF-8", text);
    memcpy(location->key + length, text, added + 1);
    return LATTICE_OK;
}

lattice_status lattice__s3_location_parse(const char *url, struct lattice__s3_location *location,
                                          lattice_error *error)
{
    static const char hint[] = "Write s3://BUCKET/KEY. A bucket's name is 3 to 63 letters, digits, "
                               "dots and hyphens; the host and the credentials are settings.";
    if (!lattice__s3_is_url(url))
        return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                             "the URL does not start with " SCHEME);
    const char *bucket = url + strlen(SCHEME);
    size_t length = strcspn(bucket, "/");
    if (!is_bucket(bucket, length)) {
        /* What is written like ID:SECRET@HOST is not repeated. */
        int shown = (int)LESSER(strcspn(bucket, "/:"), 80);
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "\"%.*s%s\" is not a bucket's name",
                             shown, bucket, (size_t)shown < length ? "..." : "");
    }
    *location = (struct lattice__s3_location){ 0 };
    memcpy(location->bucket, bucket, length);
    return append_to_key(location, bucket + length + (bucket[length] == '/'), error);
}

lattice_status lattice__s3_location_join(const struct lattice__s3_location *folder,
                                         const char *name, struct lattice__s3_location *joined,
                                         lattice_error *error)
{
    struct lattice__s3_location result = *folder;
    if (*result.key && !lattice__text_ends_with(result.key, "/"))
        TRY(append_to_key(&result, "/", error));
    TRY(append_to_key(&result, name, error));
    *joined = result;
    return LATTICE_OK;
}

struct lattice__s3_url lattice__s3_url(const struct lattice__s3_location *location)
{
    struct lattice__s3_url url;
    snprintf(url.text, sizeof(url.text), SCHEME "%s/%s", location->bucket, location->key);
    return url;
}

static const char *find_fault(const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length == 0)
            return "has an empty part";
        if (length <= 2 && strspn(path, ".") == length)
            return "has a part that is \".\" or \"..\"";
        if (length > NAME_MAX)
            return "has a part that is too long for a file's name";
        path += length + (path[length] == '/');
    }
    return NULL;
}

lattice_status lattice__s3_key_to_path(const char *prefix, const char *key, const char **path,
                                       lattice_error *error)
{
    const char *fault = lattice__text_starts_with(key, prefix)
                            ? find_fault(key + strlen(prefix))
                            : "is outside the folder that was asked for";
    if (fault)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Rename that object, or name a folder that is without it.",
                             "the key \"%.150s\" cannot be a file: it %s", key, fault);
    *path = key + strlen(prefix);
    return LATTICE_OK;
}
