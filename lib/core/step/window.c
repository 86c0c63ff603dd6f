#include "core/step/window.h"

#include "base/memory.h"

enum {
    /* What a message costs beyond its bytes, so that many small ones fill the window too. */
    OVERHEAD_BYTES = 128
};

struct kept {
    struct lattice__list link;
    ProtobufCMessage *message;
    uint64_t sequence; /* 0 until it is first sent. */
    size_t bytes;
};

static void drop(struct lattice__window *window, struct kept *kept)
{
    window->kept_bytes -= kept->bytes;
    lattice__list_remove(&kept->link);
    lattice__message_free(kept->message);
    lattice_free(kept);
}

static void drop_through(struct lattice__window *window, struct lattice__list *list,
                         uint64_t sequence)
{
    LIST_FOR_EACH (kept, list, struct kept, link) {
        if (kept->sequence == 0 || kept->sequence > sequence)
            return;
        drop(window, kept);
    }
}

void lattice__window_clear(struct lattice__window *window)
{
    LIST_FOR_EACH (kept, &window->sent, struct kept, link)
        drop(window, kept);
    LIST_FOR_EACH (kept, &window->waiting, struct kept, link)
        drop(window, kept);
    *window = (struct lattice__window){ 0 };
}

bool lattice__window_add(struct lattice__window *window, const void *message)
{
    OWNED(lattice_free) struct kept *kept = lattice__calloc(1, sizeof(*kept));
    if (!kept)
        return false;
    kept->message = lattice__message_clone(message);
    if (!kept->message)
        return false;
    kept->bytes = protobuf_c_message_get_packed_size(message) + OVERHEAD_BYTES;
    window->kept_bytes += kept->bytes;
    struct kept *added = MOVE(kept);
    lattice__list_append(&window->waiting, &added->link);
    return true;
}

bool lattice__window_has_room(const struct lattice__window *window)
{
    return window->kept_bytes < LATTICE__WINDOW_BYTES;
}

bool lattice__window_is_empty(const struct lattice__window *window)
{
    return window->kept_bytes == 0;
}

void *lattice__window_next(struct lattice__window *window)
{
    struct kept *kept = LIST_FIRST(&window->waiting, struct kept, link);
    if (!kept)
        return NULL;
    lattice__list_append(&window->sent, &kept->link);
    if (kept->sequence == 0)
        kept->sequence = ++window->numbered;
    window->told = window->received;
    if (kept->message->descriptor == PB_TYPE(step_input)) {
        PB(StepInput) *input = (PB(StepInput) *)kept->message;
        input->sequence = kept->sequence;
        input->received = window->received;
    } else {
        PB(StepOutput) *output = (PB(StepOutput) *)kept->message;
        output->sequence = kept->sequence;
        output->received = window->received;
    }
    return kept->message;
}

void lattice__window_resume(struct lattice__window *window, uint64_t received)
{
    /* All goes back to waiting, in its order. */
    LIST_FOR_EACH (kept, &window->waiting, struct kept, link)
        lattice__list_append(&window->sent, &kept->link);
    LIST_FOR_EACH (kept, &window->sent, struct kept, link)
        lattice__list_append(&window->waiting, &kept->link);
    drop_through(window, &window->waiting, received);
    window->numbered = GREATER(window->numbered, received);
}

bool lattice__window_accept(struct lattice__window *window, uint64_t sequence, uint64_t received)
{
    drop_through(window, &window->sent, received);
    drop_through(window, &window->waiting, received);
    if (sequence == 0)
        return true;
    bool is_new = sequence > window->arrived;
    window->arrived = GREATER(window->arrived, sequence);
    return is_new;
}

void lattice__window_finish(struct lattice__window *window, uint64_t sequence)
{
    window->received = GREATER(window->received, sequence);
}

bool lattice__window_take_debt(struct lattice__window *window)
{
    bool is_owed = window->told < window->received;
    window->told = window->received;
    return is_owed;
}
