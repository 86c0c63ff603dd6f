#include "core/step/setup_env.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "lattice/v1/confinement.pb-c.h"

/* Says which views a process has. What it launches keeps the changes that it has made since. */
#define VIEW_MARK "LATTICE_VIEW_DIGEST"

enum {
    LONGEST_VALUE_BYTES = 120 << 10,
};

static bool is_of_other_surroundings(const char *variable)
{
    static const char *const prefixes[] = {
        "LATTICE_CHECKPOINT_", "LATTICE_RESUME_", "LATTICE_SCRATCH_DIR=", "LATTICE_OUTPUT_DIR=",
        "UENV_MOUNT_LIST=",    "UENV_VIEW=",      "LATTICE_VIEW_DIGEST=",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++) {
        if (lattice__text_starts_with(variable, prefixes[i]))
            return true;
    }
    return false;
}

struct editor {
    const struct lattice__variables *given;
    struct lattice__arena arena;
    struct lattice__map values; /* Of those that were edited, by name. */
    bool failed;
};

struct value {
    const char *text; /* NULL: unset. */
};

static const char *look_up(const struct editor *editor, const char *name)
{
    const struct value *value = lattice__map_get_name(&editor->values, name);
    return value ? value->text : lattice__variables_get(editor->given, name);
}

static void expand(struct editor *editor, const char *text, struct lattice__buffer *expanded)
{
    for (const char *start, *end; expanded->size <= LONGEST_VALUE_BYTES &&
                                  (start = strstr(text, "${@")) && (end = strstr(start + 3, "@}"));
         text = end + 2) {
        char *name = lattice__arena_memdup(&editor->arena, start + 3, (size_t)(end - start - 3));
        lattice__buffer_append(expanded, text, (size_t)(start - text));
        lattice__buffer_append_text(expanded,
                                    lattice__text_field(name ? look_up(editor, name) : NULL));
    }
    lattice__buffer_append_text(expanded, text);
}

/* Without repeats, and without empty items, which would mean the current directory. */
static void join_lists(const char *first, const char *second, struct lattice__buffer *joined)
{
    OWNED(lattice__variables_clear) struct lattice__variables seen = { 0 };
    lattice__buffer_append_text(joined, "");
    const char *lists[] = { first, second };
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        for (const char *item = lists[i]; item && *(item += strspn(item, ":"));) {
            size_t size = strcspn(item, ":"), known = seen.unset.size;
            lattice__variables_put(&seen, item, size, NULL);
            if (seen.unset.size > known)
                lattice__buffer_format(joined, "%s%.*s", joined->size ? ":" : "", (int)size, item);
            item += size;
        }
    }
    joined->failed |= seen.list.failed;
}

static void apply_edit(struct editor *editor, const PB(VariableEdit) *edit)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer expanded = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer joined = { 0 };
    expand(editor, edit->value, &expanded);
    if (edit->kind == PB_ENUM(EDIT_KIND, PREPEND))
        join_lists(expanded.data, look_up(editor, edit->name), &joined);
    if (edit->kind == PB_ENUM(EDIT_KIND, APPEND))
        join_lists(look_up(editor, edit->name), expanded.data, &joined);
    const struct lattice__buffer *result = joined.data ? &joined : &expanded;
    struct value *value = lattice__arena_calloc(&editor->arena, 1, sizeof(*value));
    editor->failed |= !value || expanded.failed || joined.failed ||
                      result->size > LONGEST_VALUE_BYTES ||
                      !lattice__map_put_name(&editor->values, edit->name, value);
    if (!editor->failed && edit->kind != PB_ENUM(EDIT_KIND, UNSET))
        value->text = lattice__arena_strdup(&editor->arena, result->data);
}

/* FNV-1a. */
static uint64_t mix(uint64_t digest, const char *text, unsigned end)
{
    for (; *text; text++)
        digest = (digest ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
    return (digest ^ end) * UINT64_C(0x100000001b3);
}

static void apply_views(const struct lattice__variables *given, const PB(Setup) *setup,
                        struct lattice__variables *result)
{
    uint64_t digest = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < setup->n_edits; i++)
        digest = mix(mix(digest, setup->edits[i]->name, setup->edits[i]->kind),
                     setup->edits[i]->value, 0);
    char mark[20];
    snprintf(mark, sizeof(mark), "%016" PRIx64, digest);
    lattice__variables_set(result, VIEW_MARK, mark);
    if (strcmp(mark, lattice__text_field(lattice__variables_get(given, VIEW_MARK))) == 0)
        return;

    struct editor editor = { given };
    for (size_t i = 0; i < setup->n_edits && !editor.failed; i++)
        apply_edit(&editor, setup->edits[i]);
    for (size_t i = 0; i < setup->n_edits && !editor.failed; i++) {
        const char *name = setup->edits[i]->name;
        lattice__variables_put(result, name, strlen(name), look_up(&editor, name));
    }
    result->list.failed |= editor.failed || editor.arena.failed;
    lattice__map_clear(&editor.values);
    lattice__arena_clear(&editor.arena);
}

/* A driver counts only the GPUs that it can open. */
static void renumber_gpus(const struct lattice__variables *given, const char *name,
                          const PB(Confinement) *limits, struct lattice__variables *result)
{
    const char *at = lattice__variables_get(given, name);
    if (!at || !limits || !limits->n_renumbered_gpus)
        return;
    struct lattice__buffer places = { 0 };
    lattice__buffer_append_text(&places, "");
    for (uint64_t gpu; lattice__text_scan_number(&at, &gpu); at += *at == ',')
        lattice__buffer_format(&places, "%s%zu", places.size ? "," : "",
                               lattice__place_of_gpu(limits, gpu));
    lattice__variables_set_buffer(result, name, &places);
}

size_t lattice__place_of_gpu(const PB(Confinement) *limits, uint64_t gpu)
{
    size_t place = 0;
    for (size_t i = 0; i < limits->n_renumbered_gpus; i++)
        place += limits->renumbered_gpus[i] < gpu;
    return place;
}

void lattice__variables_apply_setup(struct lattice__variables *variables, const PB(Setup) *setup)
{
    struct lattice__variables result = { .list.failed = variables->list.failed };
    for (size_t i = setup ? setup->n_env : 0; i-- > 0;)
        lattice__variables_add(&result, setup->env[i], strlen(setup->env[i]));
    if (setup && setup->n_edits)
        apply_views(variables, setup, &result);
    const PB(Confinement) *limits = setup ? setup->confinement : NULL;
    renumber_gpus(variables, "CUDA_VISIBLE_DEVICES", limits, &result);
    renumber_gpus(variables, "ROCR_VISIBLE_DEVICES", limits, &result);

    const char *scratch = lattice__variables_get(variables, "LATTICE_SCRATCH_DIR");
    const char *temporary = lattice__variables_get(variables, "TMPDIR");
    if (scratch && temporary && strcmp(scratch, temporary) == 0)
        lattice__variables_set(&result, "TMPDIR", "/tmp");
    const struct lattice__buffer *list = &variables->list;
    for (size_t at = 0, size; at < list->size; at += size + 1) {
        size = strlen(list->data + at);
        if (!is_of_other_surroundings(list->data + at))
            lattice__variables_add(&result, list->data + at, size);
    }
    lattice__variables_clear(variables);
    *variables = result;
}
