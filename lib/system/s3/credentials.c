#include "system/s3/credentials.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/file.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    LARGEST_FILE_BYTES = 1 << 20
};

/* Each has one name in a file and in the environment, but for its case. */
#define FIELD(member)                                 \
    offsetof(struct lattice__s3_credentials, member), \
        sizeof(((struct lattice__s3_credentials *)0)->member)
static const struct field {
    const char *name;
    size_t offset, capacity;
} fields[] = {
    { "AWS_ACCESS_KEY_ID", FIELD(id) },
    { "AWS_SECRET_ACCESS_KEY", FIELD(secret) },
    { "AWS_SESSION_TOKEN", FIELD(token) },
};

struct piece {
    const char *start, *end;
};

static struct piece trimmed(const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return (struct piece){ start, end };
}

static size_t length_of(struct piece piece)
{
    return (size_t)(piece.end - piece.start);
}

static lattice_status set(struct lattice__s3_credentials *credentials, const struct field *field,
                          struct piece value, lattice_error *error)
{
    bool is_sound = length_of(value) < field->capacity;
    for (const char *at = value.start; at < value.end; at++)
        is_sound &= *at > ' ' && *at <= '~' && *at != '"' && (at > value.start || *at != '\'');
    if (!is_sound)
        return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                             "Write only the value, with no quotes and no comment after it.",
                             "%s is too long, or has a blank, a quote or an odd character",
                             field->name);
    char *text = memset((char *)credentials + field->offset, 0, field->capacity);
    memcpy(text, value.start, length_of(value));
    return LATTICE_OK;
}

static lattice_status read_assignment(struct piece line,
                                      struct lattice__s3_credentials *credentials,
                                      lattice_error *error)
{
    const char *sign = line.start + strcspn(line.start, "=:");
    if (sign >= line.end)
        return LATTICE_OK;
    struct piece name = trimmed(line.start, sign);
    for (const struct field *field = fields; field < fields + ARRAY_LENGTH(fields); field++) {
        if (length_of(name) == strlen(field->name) &&
            strncasecmp(name.start, field->name, length_of(name)) == 0)
            return set(credentials, field, trimmed(sign + 1, line.end), error);
    }
    return LATTICE_OK;
}

static bool opens_profile(struct piece line, const char *profile)
{
    struct piece name = trimmed(line.start + 1, line.start + strcspn(line.start, "]\r\n"));
    return length_of(name) == strlen(profile) && memcmp(name.start, profile, length_of(name)) == 0;
}

lattice_status lattice__s3_credentials_parse(const char *text, const char *profile,
                                             const char *name,
                                             struct lattice__s3_credentials *credentials,
                                             lattice_error *error)
{
    *credentials = (struct lattice__s3_credentials){ 0 };
    profile = profile ? profile : "default";
    if (lattice__text_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    bool is_inside = false;
    for (size_t number = 1; *text; number++) {
        const char *end = text + strcspn(text, "\r\n");
        struct piece line = trimmed(text, end);
        if (length_of(line) && *line.start == '[') {
            is_inside = opens_profile(line, profile);
        } else if (is_inside && read_assignment(line, credentials, error) != LATTICE_OK) {
            lattice__error_locate(error, "%.120s:%zu", name, number);
            return LATTICE_ERR_UNAUTHENTICATED;
        }
        text = end + (lattice__text_starts_with(end, "\r\n") ? 2 : *end != '\0');
    }
    if (!*credentials->id || !*credentials->secret)
        return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                             "It is UTF-8 text: [PROFILE], then aws_access_key_id = ID and "
                             "aws_secret_access_key = SECRET, each on a line.",
                             "%.120s has no %s under [%.60s]", name,
                             *credentials->id ? "aws_secret_access_key" : "aws_access_key_id",
                             profile);
    return LATTICE_OK;
}

static lattice_status read_variables(struct lattice__s3_credentials *credentials,
                                     lattice_error *error)
{
    for (const struct field *field = fields; field < fields + ARRAY_LENGTH(fields); field++) {
        const char *value = getenv(field->name);
        if (value)
            TRY(set(credentials, field, trimmed(value, value + strlen(value)), error));
    }
    if (!*credentials->id || !*credentials->secret)
        return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                             "Set s3.credentials to a file, or AWS_ACCESS_KEY_ID and "
                             "AWS_SECRET_ACCESS_KEY; or s3.anonymous for public buckets.",
                             "there are no credentials for S3");
    return LATTICE_OK;
}

lattice_status lattice__s3_credentials_load(const struct lattice__s3_config *config,
                                            struct lattice__s3_credentials *credentials,
                                            lattice_error *error)
{
    *credentials = (struct lattice__s3_credentials){ 0 };
    if (config->is_anonymous)
        return LATTICE_OK;
    if (!config->credentials)
        return read_variables(credentials, error);
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_error cause;
    if (lattice__file_read(config->credentials, LARGEST_FILE_BYTES, &text, &cause) != LATTICE_OK)
        return lattice__fail(error, LATTICE_ERR_UNAUTHENTICATED,
                             "That file should hold the keys, in AWS's format.",
                             "there are no credentials for S3: %.200s", cause.message);
    lattice_status status = lattice__s3_credentials_parse(
        text.data ? text.data : "", config->profile, config->credentials, credentials, error);
    if (text.data)
        explicit_bzero(text.data, text.size);
    return status;
}
