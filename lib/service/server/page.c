#include <inttypes.h>

#include "base/text.h"
#include "service/server/server.h"

enum {
    LARGEST_PAGE = 1000,
    /* Stock gRPC clients refuse a reply of over 4 MiB. */
    FULL_PAGE_BYTES = 1 << 20,
};

lattice_status lattice__page_open(struct lattice__call *call, uint32_t size, const char *token,
                                  struct lattice__page *page, lattice_error *error)
{
    *page = (struct lattice__page){ .room = size && size < LARGEST_PAGE ? size : LARGEST_PAGE };
    if (*token && !lattice__text_to_number(token, &page->after))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Pass next_page_token back unchanged.",
                             "\"%s\" is not a page token", token);
    page->items = lattice__arena_calloc(&call->arena, page->room, sizeof(*page->items));
    return page->items ? LATTICE_OK : lattice__fail_nomem(error);
}

bool lattice__page_is_full(const struct lattice__page *page)
{
    return page->count == page->room || page->bytes >= FULL_PAGE_BYTES;
}

void lattice__page_add(struct lattice__call *call, struct lattice__page *page, const void *view)
{
    if (call->arena.failed)
        return;
    const ProtobufCMessage *message = view;
    page->bytes += protobuf_c_message_get_packed_size(message);
    page->items[page->count++] =
        lattice__arena_memdup(&call->arena, message, message->descriptor->sizeof_message);
}

char *lattice__page_token(struct lattice__call *call, const struct lattice__page *page)
{
    return lattice__arena_format(&call->arena, "%" PRIu64, page->after);
}

uint32_t lattice__filter_bits(const int *values, size_t count)
{
    uint32_t bits = count ? 0 : UINT32_MAX;
    for (size_t i = 0; i < count; i++)
        bits |= 1U << values[i];
    return bits;
}

lattice_status lattice__reply_built(struct lattice__call *call, const void *message,
                                    lattice_error *error)
{
    return call->arena.failed ? lattice__fail_nomem(error) : lattice__call_reply(call, message);
}
