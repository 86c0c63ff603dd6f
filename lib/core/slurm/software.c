/* Options about what a job sees: its uenv or container, its data, and its ports. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/workload.h"
#include "core/slurm/option.h"

enum {
    MOST_ITEMS = 64
};

/* A uenv and an image rule each other out, so one from a stronger source replaces the other. */
static void choose_software(struct lattice__draft *draft, const struct lattice__given *given,
                            const char **other)
{
    if (*other && *given->value && draft->software_source < given->place.source) {
        *other = NULL;
        if (other == &draft->spec.uenv)
            draft->spec.view = NULL;
        else
            draft->container_mounts = (struct lattice__items){ 0 };
        draft->spec.container_mounts = draft->container_mounts.texts;
    }
    draft->software_source = given->place.source;
}

static bool names_file(const char *text)
{
    return *text == '.' || lattice__text_ends_with(text, ".squashfs") ||
           lattice__text_ends_with(text, ".sqsh");
}

lattice_status lattice__take_uenv(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    if (given->option->member == offsetof(struct lattice__draft, spec.uenv))
        choose_software(draft, given, &draft->spec.image);
    return (names_file(given->value) ? lattice__take_path : lattice__take_text)(draft, given,
                                                                                error);
}

lattice_status lattice__take_image(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    choose_software(draft, given, &draft->spec.uenv);
    return lattice__take_text(draft, given, error);
}

/* The uses of an option add up. An item replaces one with its key from a weaker source. */
static lattice_status add_item(struct lattice__draft *draft, const struct lattice__given *given,
                               struct lattice__items *items, const char *text, const char *key,
                               lattice_error *error)
{
    if (!items->texts) {
        items->texts = lattice__arena_calloc(&draft->arena, MOST_ITEMS + 1, sizeof(*items->texts));
        items->origins = lattice__arena_calloc(&draft->arena, MOST_ITEMS, sizeof(*items->origins));
    }
    if (draft->arena.failed)
        return lattice__fail_nomem(error);
    if (!lattice__text_is_utf8(text, strlen(text)))
        return lattice__refuse_value(given, "is not UTF-8", "Save or type it as UTF-8.", error);
    size_t i = 0;
    while (items->texts[i] && (items->origins[i].source == given->place.source ||
                               strcmp(items->origins[i].key, key) != 0))
        i++;
    if (i == MOST_ITEMS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Give fewer.",
                             "\"%.80s\" passes the limit of %d", text, MOST_ITEMS);
    items->texts[i] = text;
    items->origins[i] = (struct lattice__item_origin){ key, given->place.source };
    return LATTICE_OK;
}

typedef lattice_status add_fn(struct lattice__draft *draft, const struct lattice__given *given,
                              const char *text, lattice_error *error);

static lattice_status add_container_mount(struct lattice__draft *draft,
                                          const struct lattice__given *given, const char *text,
                                          lattice_error *error)
{
    const char *colon = strchr(text, ':'), *target = colon ? colon + 1 : text;
    if (!*text || colon == text)
        return lattice__refuse_value(given, "is not a list of mounts",
                                     "Write SOURCE[:TARGET[:ro]], with commas between.", error);
    return add_item(draft, given, &draft->container_mounts, lattice__path_from_here(draft, text),
                    lattice__arena_memdup(&draft->arena, target, strcspn(target, ":")), error);
}

static lattice_status add_data_mount(struct lattice__draft *draft,
                                     const struct lattice__given *given, const char *text,
                                     lattice_error *error)
{
    PB(DataMount) mount = PB_INIT(DATA_MOUNT);
    TRY(lattice__message_read_text_form(&draft->arena, text, &mount, error));
    if (!strchr(mount.source, ':'))
        text = lattice__path_from_here(draft, text);
    return add_item(draft, given, &draft->data_mounts, text, mount.target, error);
}

static lattice_status add_port(struct lattice__draft *draft, const struct lattice__given *given,
                               const char *text, lattice_error *error)
{
    PB(ExposedPort) exposed = PB_INIT(EXPOSED_PORT);
    TRY(lattice__message_read_text_form(&draft->arena, text, &exposed, error));
    return add_item(draft, given, &draft->ports, text,
                    lattice__arena_format(&draft->arena, "%u", exposed.port), error);
}

/* An empty value clears the list. */
static lattice_status take_items(struct lattice__draft *draft, const struct lattice__given *given,
                                 struct lattice__items *items, const char *separators, add_fn *add,
                                 lattice_error *error)
{
    char *rest = lattice__arena_strdup(&draft->arena, given->value);
    if (!rest)
        return lattice__fail_nomem(error);
    if (!*rest)
        *items = (struct lattice__items){ 0 };
    while (*given->value && rest)
        TRY(add(draft, given, strsep(&rest, separators), error));
    *DRAFT_MEMBER(const char *const *, draft, given) = items->texts;
    return LATTICE_OK;
}

lattice_status lattice__take_container_mounts(struct lattice__draft *draft,
                                              const struct lattice__given *given,
                                              lattice_error *error)
{
    return take_items(draft, given, &draft->container_mounts, ",", add_container_mount, error);
}

lattice_status lattice__take_data_mount(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    return take_items(draft, given, &draft->data_mounts, "", add_data_mount, error);
}

lattice_status lattice__take_expose(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    return take_items(draft, given, &draft->ports, ",", add_port, error);
}
