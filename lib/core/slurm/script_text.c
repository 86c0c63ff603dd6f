/* From a file as someone saved it to a script that a kernel will run. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/header.h"

static const char blank_space[] = " \t\n";

static bool begins_with(const char *bytes, size_t size, const char *mark)
{
    return size >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

static lattice_status check_is_text(const char *bytes, size_t size, lattice_error *error)
{
    if (begins_with(bytes, size, "\x1f\x8b"))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Unpack it with gunzip, or pipe it from zcat.",
                             "the script is compressed with gzip");
    if (begins_with(bytes, size, "\177ELF"))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "To run a program, put -- before it, or use --wrap.",
                             "this is a program, not a script");
    bool has_wide_start = size >= 4 && ((!bytes[0] && bytes[1] && !bytes[2] && bytes[3]) ||
                                        (bytes[0] && !bytes[1] && bytes[2] && !bytes[3]));
    if (begins_with(bytes, size, "\xff\xfe") || begins_with(bytes, size, "\xfe\xff") ||
        has_wide_start)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Save it as UTF-8, or convert it with iconv -f UTF-16 -t UTF-8.",
                             "the script is saved as UTF-16");

    const char *nul = memchr(bytes, '\0', size);
    if (!nul)
        return LATTICE_OK;
    size_t line = 1;
    for (; bytes < nul; bytes++)
        line += *bytes == '\n';
    return lattice__fail(error, LATTICE_ERR_INVALID,
                         "A script is plain text. Keep binary data in a file of its own.",
                         "line %zu of the script has a NUL byte", line);
}

/* A carriage return inside a line is data, unless the file has no other kind of line end. */
static void mend_line_ends(char *text)
{
    bool has_line_feeds = strchr(text, '\n');
    char *out = text, *line_end = text;
    for (; *text; text++) {
        if (*text == '\n')
            out = line_end;
        *out++ = (char)(*text == '\r' && !has_line_feeds ? '\n' : *text);
        if (out[-1] != '\r')
            line_end = out;
    }
    *line_end = '\0';
}

lattice_status lattice__script_decode(struct lattice__arena *arena, const char *bytes, size_t size,
                                      const char **text, lattice_error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    TRY(check_is_text(bytes, size, error));
    char *copy = lattice__arena_memdup(arena, bytes, size);
    if (!copy)
        return lattice__fail_nomem(error);
    while (lattice__text_starts_with(copy, byte_order_mark))
        copy += strlen(byte_order_mark);
    mend_line_ends(copy);
    if (!copy[strspn(copy, blank_space)])
        return lattice__fail(error, LATTICE_ERR_INVALID, "Name a script, or pipe one in.",
                             "the script is empty");
    *text = copy;
    return LATTICE_OK;
}

const char *lattice__script_make_runnable(struct lattice__arena *arena, const char *text)
{
    const char *first_word = text + strspn(text, blank_space);
    if (lattice__text_starts_with(first_word, "#!"))
        return first_word;
    /* Such a script was tried out from a login shell, and bash runs those with bash. */
    return lattice__arena_format(arena, "#!/bin/bash\n%s", text);
}
