#include <string.h>

#include "core/state/apply.h"

lattice_status lattice__name_check(const char *what, const char *name, lattice_error *error)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (size == 0 || name[size] || size > LATTICE__LONGEST_NAME || name[0] == '-' || name[0] == '.')
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Use up to 128 letters, digits, '.', '_' and '-', and start with "
                             "neither '.' nor '-'.",
                             "\"%.130s\" cannot name a %s", name, what);
    return LATTICE_OK;
}

char **lattice__names_copy(char *const *names, size_t count)
{
    size_t size = (count + 1) * sizeof(char *);
    for (size_t i = 0; i < count; i++)
        size += strlen(names[i]) + 1;
    char **copy = lattice__calloc(1, size);
    if (!copy)
        return NULL;
    char *text = (char *)(copy + count + 1);
    for (size_t i = 0; i < count; i++) {
        copy[i] = text;
        text = stpcpy(text, names[i]) + 1;
    }
    return copy;
}

size_t lattice__text_size_within(const char *text, size_t most)
{
    size_t size = strnlen(text, most);
    while (size && (text[size] & 0xc0) == 0x80)
        size--;
    return size;
}

void lattice__text_cut(char *text, size_t most)
{
    if (strlen(text) > most)
        text[lattice__text_size_within(text, most)] = '\0';
}

bool lattice__names_have(char *const *names, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], name) == 0)
            return true;
    }
    return false;
}
