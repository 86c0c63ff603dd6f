#include "core/message/mail.h"

#include <string.h>
#include <strings.h>

#include "base/error.h"

#define DOMAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define NAME_LETTERS DOMAIN_LETTERS "+='"

enum {
    MOST_ADDRESSES = 16,
    LONGEST_ADDRESS = 254,
    ALL_TYPES = 2 * LATTICE__MAIL_STAGE_OUT - 1,
};

/* By bit. */
static const char *const type_names[] = {
    "INVALID_DEPEND", "BEGIN",         "END",           "FAIL",          "REQUEUE",     "STAGE_OUT",
    "TIME_LIMIT",     "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50", "ARRAY_TASKS",
};

static bool is_word(const char *text, size_t size, const char *word)
{
    return strlen(word) == size && strncasecmp(text, word, size) == 0;
}

static uint32_t types_named(const char *text, size_t size)
{
    for (size_t i = 0; i < ARRAY_LENGTH(type_names); i++) {
        if (is_word(text, size, type_names[i]))
            return UINT32_C(1) << i;
    }
    return is_word(text, size, "ALL") ? ALL_TYPES : 0;
}

struct lattice__mail_types lattice__mail_types_read(const char *text)
{
    struct lattice__mail_types types = { 0 };
    for (size_t size; text && *text; text += size + (text[size] == ',')) {
        size = strcspn(text, ",");
        if (is_word(text, size, "NONE"))
            return (struct lattice__mail_types){ .has_none = true };
        uint32_t named = types_named(text, size);
        types.set |= named;
        types.has_unknown |= size && !named;
    }
    return types;
}

struct lattice__mail_words lattice__mail_types_write(uint32_t set)
{
    struct lattice__mail_words words = { "" };
    char *end = words.text;
    for (size_t i = 0; i < ARRAY_LENGTH(type_names); i++) {
        if (set >> i & 1)
            end = stpcpy(stpcpy(end, end == words.text ? "" : ","), type_names[i]);
    }
    return words;
}

static bool is_address(const char *text, size_t size)
{
    size_t name = strspn(text, NAME_LETTERS);
    size_t domain = text[name] == '@' ? strspn(text + name + 1, DOMAIN_LETTERS) : 0;
    return name && *text != '-' && size <= LONGEST_ADDRESS &&
           size == (domain ? name + 1 + domain : name);
}

lattice_status lattice__mail_users_check(const char *text, lattice_error *error)
{
    const char *at = text;
    for (size_t count = 1; *text; count++) {
        size_t size = strcspn(at, ",");
        if (count > MOST_ADDRESSES || !is_address(at, size))
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Give up to 16 as NAME or NAME@DOMAIN, with commas and no blanks.",
                                 "\"%.80s\" is not a list of mail addresses", text);
        if (!at[size])
            break;
        at += size + 1;
    }
    return LATTICE_OK;
}
