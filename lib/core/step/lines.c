#include "core/step/lines.h"

#include <stdio.h>
#include <string.h>

#include "core/step/window.h"

enum {
    PIECE_BYTES = LATTICE__WINDOW_DATA_BYTES
};

void lattice__lines_set_label(struct lattice__lines *lines, uint32_t rank, uint32_t rank_count)
{
    int width = snprintf(lines->label, sizeof(lines->label), "%u", rank_count - 1);
    snprintf(lines->label, sizeof(lines->label), "%*u: ", width, rank);
}

static void take_plain(struct lattice__lines *lines, bool takes_all, struct lattice__buffer *piece)
{
    const char *text = lines->held.data + lines->taken;
    size_t left = lines->held.size - lines->taken, size = LESSER(left, PIECE_BYTES);
    if (size < left || !takes_all) {
        const char *end = memrchr(text, '\n', size);
        /* A progress bar never ends its line. */
        if (!end)
            end = memrchr(text, '\r', size);
        if (end)
            size = (size_t)(end - text) + 1;
        else if (size < PIECE_BYTES)
            return;
    }
    lattice__buffer_append(piece, text, size);
    lines->taken += size;
}

static void take_labelled(struct lattice__lines *lines, bool takes_all,
                          struct lattice__buffer *piece)
{
    size_t longest = PIECE_BYTES - strlen(lines->label) - 1;
    while (lines->taken < lines->held.size) {
        const char *text = lines->held.data + lines->taken;
        size_t left = lines->held.size - lines->taken;
        const char *end = memchr(text, '\n', LESSER(left, longest + 1));
        size_t size = end ? (size_t)(end - text) : LESSER(left, longest);
        if ((!end && size == left && !takes_all) || piece->size + size > longest)
            return;
        lattice__buffer_append_text(piece, lines->label);
        lattice__buffer_append(piece, text, size);
        lattice__buffer_append(piece, "\n", 1);
        lines->taken += size + (end != NULL);
    }
}

bool lattice__lines_take(struct lattice__lines *lines, bool is_last, struct lattice__buffer *piece)
{
    lattice__buffer_truncate(piece, 0);
    if (lines->taken < lines->held.size)
        (*lines->label ? take_labelled : take_plain)(lines, is_last || lines->is_unbuffered, piece);
    lines->held.failed |= piece->failed;
    if (piece->size > 0 && !piece->failed)
        return true;
    lattice__buffer_consume(&lines->held, lines->taken);
    lines->taken = 0;
    if (lines->held.size == 0 && !lines->held.failed)
        lattice__buffer_clear(&lines->held);
    return false;
}
