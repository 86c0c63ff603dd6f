/* A site's own verdicts. */
#include "base/error.h"
#include "base/text.h"
#include "core/kernel_log/scanner.h"

static lattice_status refuse(const char *name, const char *kind, const char *nearest,
                             const char *hint, lattice_error *error)
{
    lattice__describe(error, LATTICE_ERR_INVALID, hint, "no finding is named \"%.80s\"", name);
    if (nearest)
        lattice__error_set_hint(error, "Did you mean %s%s%s?", kind, *kind ? "." : "", nearest);
    return LATTICE_ERR_INVALID;
}

static lattice_status check_code(const char *name, uint32_t kind, const char *code,
                                 lattice_error *error)
{
    if (kind == LATTICE_KERNEL_XID || kind == LATTICE_KERNEL_SXID) {
        struct span rest = span_of(code);
        uint64_t number;
        if (*code != '0' && take_number(&rest, &number) &&
            (rest.at == rest.end ||
             (number >= 144 && number <= 150 && take(&rest, ".") && rest.at < rest.end)))
            return LATTICE_OK;
        return refuse(name, "", NULL, "Give a number, as in xid.63 or xid.145.RLW_REMAP.", error);
    }
    struct lattice__spelling spelling = { code };
    uint32_t its_kind, nearest_kind = kind;
    const char *known, *alias;
    for (size_t i = 0; lattice__kernel_named_code(i, &its_kind, &known, &alias); i++) {
        if (its_kind == kind && (strcmp(code, known) == 0 || (alias && strcmp(code, alias) == 0)))
            return LATTICE_OK;
        lattice__spelling_offer(&spelling, known);
        if (spelling.nearest == known)
            nearest_kind = its_kind;
    }
    return refuse(name, lattice_kernel_kind_name(nearest_kind), spelling.nearest,
                  "Give a kind and a code that `lattice health scan` prints.", error);
}

lattice_status lattice__kernel_override_check(const lattice_kernel_override *override,
                                              lattice_error *error)
{
    const char *name = override->name ? override->name : "", *kind_name;
    if (!lattice_health_action_name(override->action) || override->action == LATTICE_ACTION_CUSTOM)
        return lattice__fail(error, LATTICE_ERR_INVALID, "A policy can choose a custom action.",
                             "\"%.80s\" cannot be given that action", name);
    char word[32];
    size_t size = strcspn(name, ".");
    struct lattice__spelling spelling = { span_copy(word, sizeof(word),
                                                    (struct span){ name, name + size }) };
    for (uint32_t kind = 1; (kind_name = lattice_kernel_kind_name(kind)); kind++) {
        if (strcmp(word, kind_name) == 0)
            return name[size] ? check_code(name, kind, name + size + 1, error) : LATTICE_OK;
        lattice__spelling_offer(&spelling, kind_name);
    }
    return refuse(name, "", spelling.nearest,
                  "Give a kind, or a kind and a code, as in aer_corrected or xid.63.", error);
}

lattice_status lattice__kernel_copy_overrides(lattice_kernel_log *log, lattice_error *error)
{
    size_t count = log->options.override_count;
    if (count == 0)
        return LATTICE_OK;
    if (!log->options.overrides)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set its count to 0.",
                             "overrides is NULL");
    lattice_kernel_override *copies = lattice__arena_calloc(&log->arena, count, sizeof(*copies));
    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = log->options.overrides[i];
        TRY(lattice__kernel_override_check(&copies[i], error));
        copies[i].name = lattice__arena_strdup(&log->arena, copies[i].name);
    }
    log->options.overrides = copies;
    return log->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static bool take_part(struct span *name, struct span part)
{
    size_t size = span_size(part);
    if (size == 0 || span_size(*name) <= size || *name->at != '.' ||
        memcmp(name->at + 1, part.at, size) != 0)
        return false;
    name->at += size + 1;
    return true;
}

static bool fits(struct span name, const struct note *note)
{
    if (!take(&name, lattice_kernel_kind_name(note->kind)))
        return false;
    if (note->event_code && peek(name) == '.' && strcmp(name.at + 1, note->event_code) == 0)
        return true;
    if (take_part(&name, note->code))
        take_part(&name, note->unit);
    return name.at == name.end;
}

bool lattice__kernel_apply_overrides(const lattice_kernel_log *log, struct note *note)
{
    const lattice_kernel_override *chosen = NULL;
    for (size_t i = 0; i < log->options.override_count; i++) {
        const lattice_kernel_override *each = &log->options.overrides[i];
        if (fits(span_of(each->name), note) &&
            (!chosen || strlen(each->name) >= strlen(chosen->name)))
            chosen = each;
    }
    if (chosen && !note->is_healthy && !note->is_detail)
        note->action = chosen->action;
    return !chosen || !chosen->is_ignored;
}
