#include <string.h>

#include "core/cel/tree.h"

const struct type lattice__cel_simple_types[] = {
    { KIND_NONE, "nothing" }, { KIND_NULL, "null" },     { KIND_BOOL, "bool" },
    { KIND_INT, "int" },      { KIND_DOUBLE, "double" }, { KIND_STRING, "string" },
};
const struct type lattice__cel_strings_type = { KIND_LIST, .item = SIMPLE_TYPE(KIND_STRING) };

const struct type *lattice__cel_collection_of(struct compiler *compiler, const struct type *key,
                                              const struct type *item)
{
    struct type *type = lattice__arena_calloc(compiler->arena, 1, sizeof(*type));
    if (type)
        *type = (struct type){ key ? KIND_MAP : KIND_LIST, .key = key, .item = item };
    return type;
}

const struct type *lattice__cel_unite(struct compiler *compiler, const struct type *a,
                                      const struct type *b)
{
    if (a == b || a->kind == KIND_NONE)
        return b;
    if (b->kind == KIND_NONE)
        return a;
    if (a->kind != b->kind || a->kind == KIND_RECORD)
        return NULL;
    if (a->kind <= KIND_STRING)
        return SIMPLE_TYPE(a->kind);
    const struct type *key = a->key ? lattice__cel_unite(compiler, a->key, b->key) : NULL;
    const struct type *item = lattice__cel_unite(compiler, a->item, b->item);
    if (!item || (a->key && !key))
        return NULL;
    return key == a->key && item == a->item ? a : lattice__cel_collection_of(compiler, key, item);
}

const char *lattice__cel_type_name(struct compiler *compiler, const struct type *type)
{
    if (type->name)
        return type->name;
    const char *item = lattice__cel_type_name(compiler, type->item);
    const char *name =
        type->key ? lattice__arena_format(compiler->arena, "map(%s, %.60s)", type->key->name, item)
                  : lattice__arena_format(compiler->arena, "list(%.60s)", item);
    return name ? name : "";
}

static bool can_be_compared(const struct type *type)
{
    return type->item ? can_be_compared(type->item) : type->kind != KIND_RECORD;
}

static const struct type *type_of_letter(char letter)
{
    static const char letters[] = "bids";
    const char *found = strchr(letters, letter);
    return found ? SIMPLE_TYPE(KIND_BOOL + (found - letters)) : NULL;
}

/* What T and V stand for, so far. */
struct bindings {
    const struct type *t, *v;
};

static bool accepts(struct compiler *compiler, char letter, const struct type *given,
                    struct bindings *bound)
{
    if (given->kind == KIND_NONE)
        return true;
    if (type_of_letter(letter))
        return given->kind == type_of_letter(letter)->kind;
    if (letter == 'n')
        return given->kind == KIND_INT || given->kind == KIND_DOUBLE;
    if ((letter == 'L' && given->kind != KIND_LIST) || (letter == 'M' && given->kind != KIND_MAP) ||
        (letter == 'E' && !can_be_compared(given)))
        return false;
    if (letter == 'M')
        bound->v = given->item;
    const struct type *t = letter == 'L' ? given->item : letter == 'M' ? given->key : given;
    bound->t = lattice__cel_unite(compiler, bound->t, t);
    return bound->t != NULL;
}

const struct type *lattice__cel_result_of(struct compiler *compiler,
                                          const struct function *function,
                                          const struct expression *call)
{
    struct bindings bound = { SIMPLE_TYPE(KIND_NONE), SIMPLE_TYPE(KIND_NONE) };
    if (strlen(function->parameters) != call->count)
        return NULL;
    for (size_t i = 0; i < call->count; i++) {
        if (!accepts(compiler, function->parameters[i], call->parts[i]->type, &bound))
            return NULL;
    }
    switch (function->result) {
    case 'T':
        return bound.t;
    case 'V':
        return bound.v;
    case 'L':
        return lattice__cel_collection_of(compiler, NULL, bound.t);
    case 'S':
        return &lattice__cel_strings_type;
    default:
        return type_of_letter(function->result);
    }
}
