#include "base/memory.h"
#include "core/health/event.h"
#include "core/kernel_log/kernel_log.h"
#include "system/health/kernel/reader.h"

static lattice_status read_override(const struct lattice__value *value, bool is_ignored,
                                    lattice_kernel_override *override, lattice_error *error)
{
    *override = (lattice_kernel_override){ value->text, .is_ignored = is_ignored };
    if (!is_ignored) {
        const char *action = "";
        override->name = value->key;
        TRY(lattice__value_to_text(value, &action, error));
        TRY(lattice__value_locate(
            value, lattice__health_action_parse(action, &override->action, error), error));
    }
    return lattice__value_locate(value, lattice__kernel_override_check(override, error), error);
}

static lattice_status make_scanner(const struct lattice__value *settings,
                                   lattice_kernel_log_options options, lattice_kernel_log **scanner,
                                   lattice_error *error)
{
    const struct lattice__value *actions = lattice__value_get(settings, "actions"), *ignored = NULL;
    size_t ignored_count = 0;
    TRY(lattice__value_expect(actions, LATTICE__VALUE_MAP, error));
    TRY(lattice__value_to_texts(lattice__value_get(settings, "ignore"), &ignored, &ignored_count,
                                error));
    size_t action_count = actions ? actions->count : 0;
    options.override_count = action_count + ignored_count;
    OWNED(lattice_free)
    lattice_kernel_override *overrides =
        lattice__calloc(options.override_count, sizeof(*overrides));
    if (!overrides)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < action_count; i++)
        TRY(read_override(&actions->items[i], false, &overrides[i], error));
    for (size_t i = 0; i < ignored_count; i++)
        TRY(read_override(&ignored[i], true, &overrides[action_count + i], error));
    options.overrides = overrides;
    return lattice_kernel_log_new(&options, scanner, error);
}

lattice_status lattice__log_reader_configure(struct lattice__log_reader *reader,
                                             const struct lattice__value *settings,
                                             lattice_kernel_log_options options,
                                             const struct lattice__log_kind **kind,
                                             lattice_error *error)
{
    static const char *const keys[] = { "from", "path", "ignore", "actions", "trust_root", NULL };
    static const char *const names[] = { "kmsg", "journal", "file", NULL };
    static const struct lattice__log_kind *const kinds[] = { &lattice__kmsg_log,
                                                             &lattice__journal_log,
                                                             &lattice__file_log };
    const struct lattice__value *from = lattice__value_get(settings, "from"),
                                *path = lattice__value_get(settings, "path"),
                                *trust = lattice__value_get(settings, "trust_root");
    size_t chosen = 0;
    TRY(lattice__value_check_keys(settings, keys, error));
    TRY(lattice__value_to_choice(from, names, &chosen, error));
    TRY(lattice__value_to_text(path, &reader->path, error));
    TRY(lattice__value_to_flag(trust, &reader->trusts_root, error));
    *kind = kinds[chosen];
    if (path && !from)
        return lattice__value_fail(path, error,
                                   "Add `from: file`, `from: kmsg` or `from: journal`.",
                                   "nothing says what kind of log this is");
    if (*kind == &lattice__file_log && (!reader->path || !*reader->path))
        return lattice__value_fail(from, error, "Add `path: FILE`.", "no file is named");
    if (*kind == &lattice__file_log && reader->trusts_root)
        return lattice__value_fail(trust, error, "Remove it.",
                                   "a file does not say who wrote its lines");
    return make_scanner(settings, options, &reader->scanner, error);
}
