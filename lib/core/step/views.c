#include "core/step/views.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    MOST_EDITS = 4096,
    MOST_VIEWS = 64,
};

/* 0 unless `text` starts with such an escape. */
static unsigned long read_escape(const char *text, const char *end)
{
    if (end - text < 6 || text[0] != '\\' || text[1] != 'u')
        return 0;
    return strtoul((char[]){ text[2], text[3], text[4], text[5], '\0' }, NULL, 16);
}

/* JSON spells a character beyond U+FFFF as two escapes, which YAML's reader refuses. */
static void join_surrogates(const char *text, const char *end, struct lattice__buffer *joined)
{
    while (text < end) {
        unsigned long high = read_escape(text, end) - 0xd800;
        unsigned long low = high < 0x400 ? read_escape(text + 6, end) - 0xdc00 : 0x400;
        size_t size = low < 0x400 ? 12 : *text == '\\' && end - text > 1 ? 2 : 1;
        if (low < 0x400)
            lattice__buffer_format(joined, "\\U%08lx", 0x10000 + (high << 10 | low));
        else
            lattice__buffer_append(joined, text, size);
        text += size;
    }
}

lattice_status lattice__uenv_meta_read(struct lattice__arena *arena, const char *text, size_t size,
                                       struct lattice__uenv_meta *meta, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer joined = { 0 };
    join_surrogates(text, text + size, &joined);
    if (joined.failed)
        return lattice__fail_nomem(error);
    const struct lattice__value *root;
    TRY(lattice__document_read(arena, lattice__text_field(joined.data), joined.size, "env.json",
                               &root, error));
    if (!root || root->kind != LATTICE__VALUE_MAP)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "env.json holds no JSON object");
    TRY(lattice__value_to_text(lattice__value_get(root, "name"), &meta->name, error));
    TRY(lattice__value_to_text(lattice__value_get(root, "mount"), &meta->mount, error));
    TRY(lattice__value_to_text(lattice__value_get(root, "default-view"), &meta->default_view,
                               error));
    meta->views = lattice__value_get(root, "views");
    if (!meta->default_view && lattice__value_get(meta->views, "default"))
        meta->default_view = "default";
    return lattice__value_expect(meta->views, LATTICE__VALUE_MAP, error);
}

struct choice {
    const struct lattice__uenv_meta *image;
    const struct lattice__value *view;
};

struct chooser {
    struct lattice__arena *arena;
    const struct lattice__uenv_meta *images;
    size_t image_count;
    struct choice choices[MOST_VIEWS];
    size_t choice_count;
    struct lattice__views *views;
};

static lattice_status add_edit(struct chooser *chooser, const struct lattice__value *variable,
                               PB(EditKind) kind, const char *value, lattice_error *error)
{
    if (!*variable->key || strchr(variable->key, '='))
        return lattice__value_fail(variable, error, "", "no variable can have that name");
    if (chooser->views->edit_count == MOST_EDITS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "the views make more than %d changes",
                             MOST_EDITS);
    PB(VariableEdit) *edit = lattice__message_new(chooser->arena, PB_TYPE(variable_edit));
    char *copy = lattice__arena_strdup(chooser->arena, value ? value : "");
    if (!edit || !copy)
        return lattice__fail_nomem(error);
    edit->name = (char *)variable->key;
    edit->kind = kind;
    edit->value = copy;
    chooser->views->edits[chooser->views->edit_count++] = edit;
    return LATTICE_OK;
}

static lattice_status add_list_step(struct chooser *chooser, const struct lattice__value *variable,
                                    const struct lattice__value *step, lattice_error *error)
{
    static const char *const names[] = { "set", "unset", "prepend", "append", NULL };
    static const PB(EditKind) kinds[] = { PB_ENUM(EDIT_KIND, SET), PB_ENUM(EDIT_KIND, UNSET),
                                          PB_ENUM(EDIT_KIND, PREPEND), PB_ENUM(EDIT_KIND, APPEND) };
    const struct lattice__value *operation = lattice__value_get(step, "op"), *paths = NULL;
    size_t index = 0, count = 0;
    if (!operation)
        return lattice__value_fail(variable, error, "", "a step has no \"op\"");
    TRY(lattice__value_to_choice(operation, names, &index, error));
    TRY(lattice__value_to_texts(lattice__value_get(step, "value"), &paths, &count, error));
    OWNED(lattice__buffer_clear) struct lattice__buffer joined = { 0 };
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&joined, "%s%s", i ? ":" : "", paths[i].text);
    if (joined.failed)
        return lattice__fail_nomem(error);
    return add_edit(chooser, variable, kinds[index], joined.data, error);
}

static lattice_status add_view(struct chooser *chooser, struct choice choice, lattice_error *error)
{
    const struct lattice__value *values =
        lattice__value_get(lattice__value_get(choice.view, "env"), "values");
    if (!values)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give --view none, and source its activation script in the job.",
                             "the view %s of %s lists no variables", choice.view->key,
                             choice.image->name);
    const struct lattice__value *lists = lattice__value_get(values, "list"),
                                *scalars = lattice__value_get(values, "scalar");
    TRY(lattice__value_expect(lists, LATTICE__VALUE_MAP, error));
    TRY(lattice__value_expect(scalars, LATTICE__VALUE_MAP, error));
    for (size_t i = 0; scalars && i < scalars->count; i++) {
        const char *text = NULL;
        TRY(lattice__value_to_text(&scalars->items[i], &text, error));
        TRY(add_edit(chooser, &scalars->items[i],
                     text ? PB_ENUM(EDIT_KIND, SET) : PB_ENUM(EDIT_KIND, UNSET), text, error));
    }
    for (size_t i = 0; lists && i < lists->count; i++) {
        const struct lattice__value *variable = &lists->items[i];
        TRY(lattice__value_expect(variable, LATTICE__VALUE_LIST, error));
        for (size_t j = 0; j < variable->count; j++)
            TRY(add_list_step(chooser, variable, &variable->items[j], error));
    }
    const char *before = chooser->views->names;
    chooser->views->names =
        lattice__arena_format(chooser->arena, "%s%s%s:%s:%s", before, *before ? "," : "",
                              choice.image->mount, choice.image->name, choice.view->key);
    return chooser->views->names ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status fail_unknown(const struct chooser *chooser, const char *name,
                                   lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer known = { 0 };
    for (size_t i = 0; i < chooser->image_count; i++) {
        const struct lattice__uenv_meta *image = &chooser->images[i];
        for (size_t j = 0; image->views && j < image->views->count; j++)
            lattice__buffer_format(&known, "%s%s%s%s", known.size ? ", " : "", i ? image->name : "",
                                   i ? ":" : "", image->views->items[j].key);
    }
    return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no view \"%.60s\"; %s%s", name,
                         known.size ? "the views are " : "the image has none",
                         lattice__text_field(known.data));
}

/* A bare name means the first image that has such a view. */
static lattice_status choose(struct chooser *chooser, const char *name, lattice_error *error)
{
    if (chooser->choice_count == MOST_VIEWS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "more than %d views", MOST_VIEWS);
    const char *colon = strrchr(name, ':');
    for (size_t i = 0; i < chooser->image_count; i++) {
        const struct lattice__uenv_meta *image = &chooser->images[i];
        size_t size = strlen(image->name);
        const struct lattice__value *view =
            lattice__value_get(image->views, colon ? colon + 1 : name);
        if (view &&
            (!colon || ((size_t)(colon - name) == size && strncmp(name, image->name, size) == 0))) {
            chooser->choices[chooser->choice_count++] = (struct choice){ image, view };
            return LATTICE_OK;
        }
    }
    return fail_unknown(chooser, name, error);
}

static lattice_status add_default(struct chooser *chooser, const struct lattice__uenv_meta *image,
                                  lattice_error *error)
{
    for (size_t i = 0; i < chooser->choice_count; i++) {
        if (chooser->choices[i].image == image)
            return LATTICE_OK;
    }
    if (!image->default_view)
        return LATTICE_OK;
    const struct lattice__value *view = lattice__value_get(image->views, image->default_view);
    if (!view)
        return fail_unknown(chooser, image->default_view, error);
    return lattice__value_get(view, "env")
               ? add_view(chooser, (struct choice){ image, view }, error)
               : LATTICE_OK;
}

lattice_status lattice__views_choose(struct lattice__arena *arena,
                                     const struct lattice__uenv_meta *images, size_t count,
                                     const char *wanted, struct lattice__views *views,
                                     lattice_error *error)
{
    struct chooser chooser = { arena, images, count, .views = views };
    *views =
        (struct lattice__views){ lattice__arena_calloc(arena, MOST_EDITS, sizeof(void *)), 0, "" };
    char *rest = lattice__arena_strdup(arena, wanted);
    if (!rest || !views->edits)
        return lattice__fail_nomem(error);
    if (strcmp(wanted, "none") == 0)
        return LATTICE_OK;
    for (const char *name; (name = strsep(&rest, ","));) {
        if (*name)
            TRY(choose(&chooser, name, error));
    }
    /* Later views outrank earlier ones, and tools must not displace what the job is built on. */
    for (size_t i = count; i-- > 0;)
        TRY(add_default(&chooser, &images[i], error));
    for (size_t i = 0; i < chooser.choice_count; i++)
        TRY(add_view(&chooser, chooser.choices[i], error));
    return LATTICE_OK;
}
