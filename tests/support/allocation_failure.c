/* The linker's --wrap sends the archive's allocations here. */
#include "test.h"

static bool is_armed, has_failed;
static size_t successes_left;

void fail_allocation_after(size_t successes)
{
    is_armed = true;
    has_failed = false;
    successes_left = successes;
}

bool allocation_failed(void)
{
    is_armed = false;
    return has_failed;
}

static bool must_fail(void)
{
    if (!is_armed || successes_left-- > 0)
        return false;
    is_armed = false;
    has_failed = true;
    return true;
}

void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__real_realloc");
void *failing_malloc(size_t size) __asm__("__wrap_malloc");
void *failing_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *failing_realloc(void *memory, size_t size) __asm__("__wrap_realloc");

void *failing_malloc(size_t size)
{
    return must_fail() ? NULL : real_malloc(size);
}

void *failing_calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : real_calloc(count, size);
}

void *failing_realloc(void *memory, size_t size)
{
    return must_fail() ? NULL : real_realloc(memory, size);
}
