#include "base/heap.h"

static void sink(struct lattice__heap *heap, size_t at)
{
    void **items = heap->items;
    void *item = items[at];
    for (size_t child = 2 * at + 1; child < heap->count; child = 2 * at + 1) {
        if (child + 1 < heap->count && heap->comes_before(items[child + 1], items[child]))
            child++;
        if (!heap->comes_before(items[child], item))
            break;
        items[at] = items[child];
        at = child;
    }
    items[at] = item;
}

void lattice__heap_arrange(struct lattice__heap *heap)
{
    for (size_t i = heap->count / 2; i > 0; i--)
        sink(heap, i - 1);
}

void *lattice__heap_pop(struct lattice__heap *heap)
{
    void *first = heap->items[0];
    heap->items[0] = heap->items[--heap->count];
    sink(heap, 0);
    return first;
}

void lattice__heap_demote_first(struct lattice__heap *heap)
{
    sink(heap, 0);
}
