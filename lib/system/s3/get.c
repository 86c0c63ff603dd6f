/* Reads an object, or what is known about it. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/text.h"
#include "system/os/file.h"
#include "system/s3/request.h"

enum {
    PARTIAL_CONTENT = 206,
    RANGE_NOT_SATISFIABLE = 416,
    MD5_DIGITS = 32,
};

static const char *header_of(const struct lattice__s3_reply *reply, const char *name)
{
    const char *value = lattice__fetched_get_header(&reply->fetched, name);
    return value ? value : "";
}

static uint64_t read_http_date(const char *text)
{
    static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm utc = { 0 };
    /* strptime() reads names in the caller's locale, so it gets only the numbers. */
    if (strlen(text) != strlen("Fri, 24 May 2013 00:00:00 GMT"))
        return 0;
    const char *month = memmem(months, sizeof(months), text + strlen("Fri, 24 "), 3);
    if (!month || !strptime(text + strlen("Fri, "), "%d", &utc) ||
        !strptime(text + strlen("Fri, 24 May "), "%Y %T", &utc))
        return 0;
    utc.tm_mon = (int)(month - months) / 3;
    time_t seconds = timegm(&utc);
    return (uint64_t)GREATER(seconds, 0) * 1000;
}

static lattice_status discard(void *userdata, const void *bytes, size_t size, lattice_error *error)
{
    (void)userdata, (void)bytes, (void)size, (void)error;
    return LATTICE_OK;
}

lattice_status lattice__s3_head(struct lattice__s3 *s3, const struct lattice__s3_location *location,
                                struct lattice__s3_object *object, lattice_error *error)
{
    struct lattice__s3_request request = { "read", "HEAD", location };
    OWNED(lattice__s3_reply_clear) struct lattice__s3_reply reply = { 0 };
    lattice_status status = lattice__s3_call(s3, &request, &reply, error);
    /* An answer to HEAD has no body to say why, as that it is the bucket which is missing. */
    if (reply.fetched.status / 100 == 4 && !reply.is_passing) {
        TRY(lattice__s3_get(s3, location, &(struct lattice__s3_range){ .bytes = 1 }, discard, NULL,
                            error));
        status = lattice__s3_call(s3, &request, &reply, error);
    }
    TRY(status);
    lattice__s3_set_etag(object, header_of(&reply, "etag"));
    object->modified_ms = read_http_date(header_of(&reply, "last-modified"));
    if (!lattice__text_to_number(header_of(&reply, "content-length"), &object->bytes))
        return lattice__s3_blame(
            &request, lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the answer has no size"),
            error);
    return LATTICE_OK;
}

struct download {
    struct lattice__s3 *s3;
    lattice__sink *sink;
    void *userdata;
    uint64_t offset, end; /* What is still wanted. */
    struct lattice__s3_object object;
    struct lattice__s3_hasher md5;
    bool has_begun;

    struct lattice__s3_reply reply;
    bool is_reply_checked;
};

static void clear_download_at_exit(struct download *download)
{
    lattice__s3_hasher_clear(&download->md5);
    lattice__s3_reply_clear(&download->reply);
}

static bool has_md5_etag(const struct download *download)
{
    const char *etag = download->object.etag;
    const struct lattice__s3_reply *reply = &download->reply;
    return !download->s3->config.has_opaque_etags && strlen(etag) == MD5_DIGITS &&
           strspn(etag, "0123456789abcdefABCDEF") == MD5_DIGITS &&
           !lattice__text_starts_with(header_of(reply, "x-amz-server-side-encryption"), "aws:kms");
}

/* Where the body starts in the object, and the object's size, or UINT64_MAX if that is not said. */
static bool read_extent(const struct lattice__s3_reply *reply, uint64_t *start, uint64_t *total)
{
    *start = 0;
    if (reply->fetched.status != PARTIAL_CONTENT) {
        if (!lattice__text_to_number(header_of(reply, "content-length"), total))
            *total = UINT64_MAX;
        return true;
    }
    const char *range = header_of(reply, "content-range"), *slash = strchr(range, '/');
    range += strcspn(range, "0123456789");
    return slash && lattice__text_scan_number(&range, start) &&
           lattice__text_to_number(slash + 1, total);
}

/* A server may ignore If-Match or Range, so both are checked here too. */
static lattice_status check_reply(struct download *download, lattice_error *error)
{
    struct lattice__s3_object found;
    uint64_t start;
    download->is_reply_checked = true;
    lattice__s3_set_etag(&found, header_of(&download->reply, "etag"));
    if (*download->object.etag && strcmp(found.etag, download->object.etag) != 0)
        return lattice__fail(error, LATTICE_ERR_STATE, "Read it anew.", "the object has changed");
    if (!read_extent(&download->reply, &start, &found.bytes) ||
        (start != download->offset && download->offset < found.bytes))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Check any proxy before the server.",
                             "the answer is not the range that was asked for");
    if (download->has_begun)
        return LATTICE_OK;
    download->has_begun = true;
    download->object = found;
    if (download->offset == 0 && download->end >= found.bytes && has_md5_etag(download))
        download->md5 =
            lattice__s3_hasher_start(&download->s3->crypto, download->s3->crypto.EVP_md5());
    download->end = LESSER(download->end, found.bytes);
    return LATTICE_OK;
}

static lattice_status take(void *userdata, const void *bytes, size_t size, lattice_error *error)
{
    struct download *download = userdata;
    if (!download->is_reply_checked)
        TRY(check_reply(download, error));
    size = download->offset < download->end ? LESSER(size, download->end - download->offset) : 0;
    lattice__s3_hasher_add(&download->md5, bytes, size);
    download->offset += size;
    return size ? download->sink(download->userdata, bytes, size, error) : LATTICE_OK;
}

static lattice_status try_the_rest(struct download *download, struct lattice__s3_request request,
                                   lattice_error *error)
{
    char range[64], match[sizeof(download->object.etag) + 16];
    int length = snprintf(range, sizeof(range), "range: bytes=%" PRIu64 "-", download->offset);
    if (download->end != UINT64_MAX)
        snprintf(range + length, sizeof(range) - (size_t)length, "%" PRIu64, download->end - 1);
    snprintf(match, sizeof(match), "if-match: \"%s\"", download->object.etag);
    request.headers[0] = download->offset || download->end != UINT64_MAX ? range : NULL;
    request.headers[1] = *download->object.etag ? match : NULL;

    download->is_reply_checked = false;
    lattice_status status = lattice__s3_try(download->s3, &request, &download->reply, error);
    if (download->reply.fetched.status == RANGE_NOT_SATISFIABLE && !download->has_begun)
        return LATTICE_OK;
    TRY(status);
    if (!download->is_reply_checked)
        status = check_reply(download, error);
    if (status == LATTICE_OK && download->end != UINT64_MAX && download->offset < download->end) {
        download->reply.is_passing = true;
        status =
            lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "Try again.", "the answer was cut short");
    }
    return lattice__s3_blame(&request, status, error);
}

lattice_status lattice__s3_get(struct lattice__s3 *s3, const struct lattice__s3_location *location,
                               const struct lattice__s3_range *range, lattice__sink *sink,
                               void *userdata, lattice_error *error)
{
    OWNED(clear_download) struct download download = { s3, sink, userdata, .end = UINT64_MAX };
    if (range) {
        download.offset = range->offset;
        if (range->bytes && range->bytes < UINT64_MAX - range->offset)
            download.end = range->offset + range->bytes;
        lattice__s3_set_etag(&download.object, range->etag);
    }
    struct lattice__s3_request request = { "read", "GET", location, .sink = take,
                                           .userdata = &download };
    struct lattice__s3_patience patience = { 0 };
    lattice_error failure;
    for (uint64_t offset = download.offset;
         try_the_rest(&download, request, &failure) != LATTICE_OK; offset = download.offset) {
        if (download.reply.is_passing && download.offset >= download.end)
            break;
        if (download.offset > offset)
            patience = (struct lattice__s3_patience){ 0 };
        /* Without an ETag, the rest might be of another object. */
        download.reply.is_passing &= !download.has_begun || *download.object.etag;
        TRY(lattice__s3_await_retry(s3, &download.reply, &failure, &patience, error));
    }
    struct lattice__s3_digest md5 = lattice__s3_hasher_finish(&download.md5);
    if (!md5.size || strcasecmp(md5.hex, download.object.etag) == 0)
        return LATTICE_OK;
    lattice__describe(error, LATTICE_ERR_CORRUPT,
                      "Try again. If this store's ETags are never MD5 sums, set s3.opaque_etags.",
                      "the bytes do not match the object's checksum");
    return lattice__s3_blame(&request, LATTICE_ERR_CORRUPT, error);
}

static lattice_status write_to_fd(void *userdata, const void *bytes, size_t size,
                                  lattice_error *error)
{
    return lattice__write_all(*(const int *)userdata, bytes, size)
               ? LATTICE_OK
               : lattice__fail_errno(error, errno, "Check the disk.", "its copy cannot be written");
}

lattice_status lattice__s3_get_to_fd(struct lattice__s3 *s3,
                                     const struct lattice__s3_location *location,
                                     const struct lattice__s3_range *range, int fd,
                                     lattice_error *error)
{
    return lattice__s3_get(s3, location, range, write_to_fd, &fd, error);
}

struct bounded {
    struct lattice__buffer *contents;
    size_t limit_bytes;
};

static lattice_status append(void *userdata, const void *bytes, size_t size, lattice_error *error)
{
    const struct bounded *bounded = userdata;
    if (bounded->contents->size + size > bounded->limit_bytes)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "it is larger than %zu bytes",
                             bounded->limit_bytes);
    lattice__buffer_append(bounded->contents, bytes, size);
    return bounded->contents->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice__s3_get_bytes(struct lattice__s3 *s3,
                                     const struct lattice__s3_location *location,
                                     size_t limit_bytes, struct lattice__buffer *contents,
                                     lattice_error *error)
{
    struct bounded bounded = { contents, limit_bytes };
    TRY(append(&bounded, "", 0, error));
    return lattice__s3_get(s3, location, NULL, append, &bounded, error);
}
