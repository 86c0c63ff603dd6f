/* A head as lines of "NAME VALUE", in a fixed order. */
#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#include <lattice/ledger.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

static const char first_line[] = "lattice-ledger-head 1";
static const char blanks[] = " \t\r\n";

#define LINE(member) \
#member, offsetof(lattice_ledger_head, member), sizeof(((lattice_ledger_head *)0)->member)

/* One of eight bytes is a decimal number, and the rest are hexadecimal. */
static const struct line {
    const char *name;
    size_t offset, size;
} lines[] = {
    { LINE(ledger) }, { LINE(size) },   { LINE(time_ms) },
    { LINE(root) },   { LINE(signer) }, { LINE(signature) },
};

lattice_status lattice_ledger_head_dup_text(const lattice_ledger_head *head, char **text,
                                            lattice_error *error)
{
    struct lattice__buffer made = { 0 };
    lattice__buffer_format(&made, "%s\n", first_line);
    for (const struct line *line = lines; line < lines + ARRAY_LENGTH(lines); line++) {
        const void *value = (const char *)head + line->offset;
        char digits[2 * sizeof(head->signature) + 1];
        if (line->size == sizeof(uint64_t))
            lattice__text_format(digits, sizeof(digits), "%" PRIu64, *(const uint64_t *)value);
        else
            sodium_bin2hex(digits, sizeof(digits), value, line->size);
        lattice__buffer_format(&made, "%s %s\n", line->name, digits);
    }
    char *taken = lattice__buffer_take(&made);
    if (!taken)
        return lattice__fail_nomem(error);
    *text = taken;
    return LATTICE_OK;
}

static bool skip_word(const char **cursor, const char *word)
{
    *cursor += strspn(*cursor, blanks);
    if (!lattice__text_starts_with(*cursor, word) || !strchr(blanks, (*cursor)[strlen(word)]))
        return false;
    *cursor += strlen(word);
    *cursor += strspn(*cursor, blanks);
    return true;
}

static bool read_line(const char **cursor, const struct line *line, void *value)
{
    if (!skip_word(cursor, line->name))
        return false;
    if (line->size == sizeof(uint64_t))
        return lattice__text_scan_number(cursor, value);
    size_t digits = strcspn(*cursor, blanks);
    *cursor += digits;
    return digits == 2 * line->size &&
           sodium_hex2bin(value, line->size, *cursor - digits, digits, NULL, NULL, NULL) == 0;
}

lattice_status lattice_ledger_head_parse(const char *text, lattice_ledger_head *head,
                                         lattice_error *error)
{
    static const char hint[] = "Give one head, whole and as it was printed.";
    text += lattice__text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    if (!skip_word(&text, first_line))
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "a head starts with \"%s\"",
                             first_line);
    lattice_ledger_head read;
    for (const struct line *line = lines; line < lines + ARRAY_LENGTH(lines); line++) {
        if (!read_line(&text, line, (char *)&read + line->offset))
            return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                                 "the head's line \"%s\" is missing or malformed", line->name);
    }
    if (text[strspn(text, blanks)])
        return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                             "something follows the head's signature");
    *head = read;
    return LATTICE_OK;
}
