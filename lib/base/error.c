#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static const char *const status_names[] = {
    [LATTICE_OK] = "ok",
    [LATTICE_ERR_NOMEM] = "nomem",
    [LATTICE_ERR_INVALID] = "invalid",
    [LATTICE_ERR_STATE] = "state",
    [LATTICE_ERR_NOT_FOUND] = "not_found",
    [LATTICE_ERR_EXISTS] = "exists",
    [LATTICE_ERR_UNAUTHENTICATED] = "unauthenticated",
    [LATTICE_ERR_DENIED] = "denied",
    [LATTICE_ERR_LIMIT] = "limit",
    [LATTICE_ERR_UNAVAILABLE] = "unavailable",
    [LATTICE_ERR_TIMEOUT] = "timeout",
    [LATTICE_ERR_SYSTEM] = "system",
    [LATTICE_ERR_CORRUPT] = "corrupt",
    [LATTICE_ERR_UNSUPPORTED] = "unsupported",
    [LATTICE_ERR_CANCELLED] = "cancelled",
};

const char *lattice_status_name(lattice_status status)
{
    return (size_t)status < ARRAY_LENGTH(status_names) ? status_names[status] : "unknown";
}

lattice_status lattice__status_from_name(const char *name, lattice_status otherwise)
{
    for (size_t i = 0; i < ARRAY_LENGTH(status_names); i++) {
        if (strcmp(name, status_names[i]) == 0)
            return (lattice_status)i;
    }
    return otherwise;
}

void lattice__describe(lattice_error *error, lattice_status status, const char *hint,
                       const char *format, ...)
{
    if (!error)
        return;
    /* Built aside, since an argument may point into `error`. */
    lattice_error described = { .status = status };
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(described.message, sizeof(described.message), format, arguments);
    va_end(arguments);
    lattice__text_format(described.hint, sizeof(described.hint), "%s", hint ? hint : "");
    *error = described;
}

void lattice__describe_errno(lattice_error *error, int number, const char *hint, const char *format,
                             ...)
{
    /* Short enough that a long path cannot push the cause out of the message. */
    char action[200], cause[64];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(action, sizeof(action), format, arguments);
    va_end(arguments);
    lattice__describe(error, LATTICE_ERR_SYSTEM, hint, "%s: %s", action,
                      strerror_r(number, cause, sizeof(cause)));
}

void lattice__error_locate(lattice_error *error, const char *format, ...)
{
    if (!error)
        return;
    char place[160];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(place, sizeof(place), format, arguments);
    va_end(arguments);
    lattice__describe(error, error->status, error->hint, "%s: %s", place, error->message);
}

void lattice__error_set_hint(lattice_error *error, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(error->hint, sizeof(error->hint), format, arguments);
    va_end(arguments);
}

lattice_status lattice__error_copy(lattice_error *error, const lattice_error *cause)
{
    if (error)
        *error = *cause;
    return cause->status;
}
