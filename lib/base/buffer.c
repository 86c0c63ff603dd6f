#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

void *lattice__buffer_extend(struct lattice__buffer *buffer, size_t size)
{
    if (buffer->failed || size >= SIZE_MAX - buffer->size ||
        !RESERVE(buffer->data, buffer->capacity, GREATER(buffer->size + size + 1, 64))) {
        buffer->failed = true;
        return NULL;
    }
    char *added = buffer->data + buffer->size;
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return added;
}

void lattice__buffer_append(struct lattice__buffer *buffer, const void *bytes, size_t size)
{
    void *added = lattice__buffer_extend(buffer, size);
    if (added && size)
        memcpy(added, bytes, size);
}

void lattice__buffer_append_text(struct lattice__buffer *buffer, const char *text)
{
    lattice__buffer_append(buffer, text, strlen(text));
}

void lattice__buffer_format(struct lattice__buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *added = lattice__buffer_extend(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (!added)
        return;
    va_start(arguments, format);
    vsnprintf(added, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

void lattice__buffer_consume(struct lattice__buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size + 1);
}

void lattice__buffer_truncate(struct lattice__buffer *buffer, size_t size)
{
    buffer->size = size;
    buffer->failed = false;
    if (buffer->data)
        buffer->data[size] = '\0';
}

char *lattice__buffer_take(struct lattice__buffer *buffer)
{
    char *data = lattice__buffer_extend(buffer, 0) ? MOVE(buffer->data) : NULL;
    lattice__buffer_clear(buffer);
    return data;
}

void lattice__buffer_clear(struct lattice__buffer *buffer)
{
    lattice_free(buffer->data);
    *buffer = (struct lattice__buffer){ 0 };
}
