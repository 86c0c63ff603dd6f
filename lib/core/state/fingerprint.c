/* The fingerprints that nodes report, each stored once, and how two of them differ. */
#include <stdlib.h>
#include <string.h>

#include "core/state/apply.h"

enum {
    MOST_DESCRIBED = 4
};

struct lattice__stored_fingerprint *lattice__state_fingerprint(const lattice_state *state,
                                                               const char *hash)
{
    return lattice__map_get_name(&state->records->conformance.fingerprints_by_hash, hash);
}

char *lattice__node_fingerprint(const struct lattice__node *node)
{
    const struct lattice__conformance *own = &node->conformance;
    return own->fingerprint && !own->is_stale ? own->fingerprint->is->hash : "";
}

static int by_name(const void *first, const void *second)
{
    return strcmp((*(PB(StoredComponent) *const *)first)->name,
                  (*(PB(StoredComponent) *const *)second)->name);
}

lattice_status lattice__fingerprint_sort_and_check(PB(StoredFingerprint) *fingerprint,
                                                   lattice_error *error)
{
    TRY(lattice__name_check("fingerprint", fingerprint->hash, error));
    PB(StoredComponent) **components = fingerprint->components;
    if (fingerprint->n_components > LATTICE__MOST_STORED_COMPONENTS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Have the agent ignore some.",
                             "a fingerprint can have %d components",
                             LATTICE__MOST_STORED_COMPONENTS);
    if (fingerprint->n_components)
        qsort(components, fingerprint->n_components, sizeof(*components), by_name);
    for (size_t i = 0; i < fingerprint->n_components; i++) {
        const PB(StoredComponent) *each = components[i];
        if (!*each->name || (i && by_name(&components[i - 1], &components[i]) == 0) ||
            GREATER(strlen(each->name), strlen(each->value)) > LATTICE__LONGEST_STORED_COMPONENT)
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Each needs a name of its own, and has 256 bytes for that and for "
                                 "its value.",
                                 "the component \"%.100s\" cannot be stored", each->name);
    }
    return LATTICE_OK;
}

lattice_status lattice__fingerprint_store(lattice_state *state, const PB(StoredFingerprint) *given,
                                          struct lattice__stored_fingerprint **out,
                                          lattice_error *error)
{
    struct lattice__conformance_records *records = &state->records->conformance;
    OWNED(lattice__message_free) PB(StoredFingerprint) *copy = lattice__message_clone(given);
    if (!copy)
        return lattice__fail_nomem(error);
    TRY(lattice__fingerprint_sort_and_check(copy, error));
    struct lattice__stored_fingerprint *made =
        lattice__map_reserve(&records->fingerprints_by_hash, 1) ? lattice__calloc(1, sizeof(*made))
                                                                : NULL;
    if (!made)
        return lattice__fail_nomem(error);
    made->is = MOVE(copy);
    lattice__map_put_name(&records->fingerprints_by_hash, made->is->hash, made);
    lattice__list_append(&records->fingerprints, &made->link);
    *out = made;
    return LATTICE_OK;
}

struct lattice__stored_fingerprint *
lattice__fingerprint_share(struct lattice__stored_fingerprint *fingerprint)
{
    fingerprint->references++;
    return fingerprint;
}

void lattice__fingerprint_release(struct lattice__conformance_records *records,
                                  struct lattice__stored_fingerprint *fingerprint)
{
    if (!fingerprint || --fingerprint->references)
        return;
    lattice__map_remove_name(&records->fingerprints_by_hash, fingerprint->is->hash);
    lattice__list_remove(&fingerprint->link);
    lattice__message_free(fingerprint->is);
    lattice_free(fingerprint);
}

bool lattice__difference_next(const PB(StoredFingerprint) *expected,
                              const PB(StoredFingerprint) *actual,
                              struct lattice__difference *difference)
{
    for (;;) {
        const PB(StoredComponent) *wanted = difference->in_expected < expected->n_components
                                                ? expected->components[difference->in_expected]
                                                : NULL;
        const PB(StoredComponent) *found = difference->in_actual < actual->n_components
                                               ? actual->components[difference->in_actual]
                                               : NULL;
        if (!wanted && !found)
            return false;
        int order = !found ? -1 : !wanted ? 1 : strcmp(wanted->name, found->name);
        difference->name = order <= 0 ? wanted->name : found->name;
        difference->expected = order <= 0 ? wanted->value : NULL;
        difference->actual = order >= 0 ? found->value : NULL;
        difference->in_expected += order <= 0;
        difference->in_actual += order >= 0;
        if (order || strcmp(wanted->value, found->value) != 0)
            return true;
    }
}

static const char *shown(const char *value)
{
    return !value ? "absent" : *value ? value : "empty";
}

void lattice__differences_describe(const PB(StoredFingerprint) *expected,
                                   const PB(StoredFingerprint) *actual,
                                   struct lattice__buffer *text)
{
    size_t count = 0;
    for (struct lattice__difference each = { 0 }; lattice__difference_next(expected, actual, &each);
         count++) {
        if (count < MOST_DESCRIBED)
            lattice__buffer_format(text, "%s%s is %s, not %s", count ? "; " : "", each.name,
                                   shown(each.actual), shown(each.expected));
    }
    if (count > MOST_DESCRIBED)
        lattice__buffer_format(text, "; and %zu more", count - MOST_DESCRIBED);
    if (count == 0)
        lattice__buffer_format(text, "its fingerprint is %.12s, not %.12s", actual->hash,
                               expected->hash);
}

struct draft {
    struct lattice__conformance_records *records;
    struct lattice__stored_fingerprint **fingerprints; /* For each change; NULL for staleness. */
    size_t count;
    struct lattice__list leaves;
};

static void clear_draft_at_exit(struct draft *draft)
{
    for (size_t i = 0; i < draft->count; i++)
        lattice__fingerprint_release(draft->records, draft->fingerprints[i]);
    lattice_free(draft->fingerprints);
    lattice__leaves_free(&draft->leaves);
}

/* The ledger keeps what a hash stood for, after the last node has moved on. */
static struct lattice__leaf *leaf_of_components(const PB(StoredFingerprint) *fingerprint,
                                                uint64_t time_ms)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, fingerprint->hash);
    for (size_t i = 0; i < fingerprint->n_components; i++)
        lattice__buffer_format(&text, "%s %s=%s", i ? ";" : ":", fingerprint->components[i]->name,
                               fingerprint->components[i]->value);
    return lattice__leaf_of_conformance("FingerprintSeen", "", &text, time_ms);
}

/* `fresh` is NULL if its own has gone stale. */
static bool would_change(const struct lattice__conformance *own,
                         const struct lattice__stored_fingerprint *fresh)
{
    return fresh ? fresh != own->fingerprint || own->is_stale : own->fingerprint && !own->is_stale;
}

static struct lattice__leaf *leaf_of_change(const struct lattice__node *node,
                                            const struct lattice__stored_fingerprint *fresh,
                                            uint64_t time_ms)
{
    const struct lattice__stored_fingerprint *old = node->conformance.fingerprint;
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__buffer_format(&text, "%.12s", (fresh ? fresh : old)->is->hash);
    bool is_other = fresh && old && fresh != old;
    if (is_other) {
        lattice__buffer_append_text(&text, ": ");
        lattice__differences_describe(old->is, fresh->is, &text);
    }
    return lattice__leaf_of_conformance(is_other ? "FingerprintChanged"
                                        : fresh  ? "FingerprintReported"
                                                 : "FingerprintStale",
                                        node->name, &text, time_ms);
}

static lattice_status draft_change(lattice_state *state, const PB(FingerprintChange) *change,
                                   uint64_t time_ms, struct draft *draft, lattice_error *error)
{
    struct lattice__stored_fingerprint *fresh = NULL;
    if (change->fingerprint &&
        !(fresh = lattice__state_fingerprint(state, change->fingerprint->hash)))
        TRY(lattice__fingerprint_store(state, change->fingerprint, &fresh, error));
    draft->fingerprints[draft->count++] = fresh ? lattice__fingerprint_share(fresh) : NULL;
    if (fresh && fresh->references == 1 &&
        !lattice__leaves_append(&draft->leaves, leaf_of_components(fresh->is, time_ms)))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < change->n_nodes; i++) {
        const struct lattice__node *node = lattice__state_node(state, change->nodes[i]);
        if (node && would_change(&node->conformance, fresh) &&
            !lattice__leaves_append(&draft->leaves, leaf_of_change(node, fresh, time_ms)))
            return lattice__fail_nomem(error);
    }
    return LATTICE_OK;
}

static void take_in(lattice_state *state, struct lattice__node *node,
                    struct lattice__stored_fingerprint *fresh, uint64_t time_ms)
{
    struct lattice__conformance *own = &node->conformance;
    own->is_stale = !fresh;
    if (fresh && fresh != own->fingerprint) {
        lattice__fingerprint_release(&state->records->conformance, own->fingerprint);
        own->fingerprint = lattice__fingerprint_share(fresh);
        own->changed_ms = time_ms;
        lattice__review_later(state->records, node);
    }
    lattice__emit(state, LATTICE_EVENT_CONFORMANCE_CHANGED, 0, node->name);
}

lattice_status lattice__apply_update_conformance(lattice_state *state,
                                                 const PB(ConformanceUpdate) *update,
                                                 uint64_t time_ms, lattice_error *error)
{
    OWNED(clear_draft) struct draft draft = { &state->records->conformance };
    draft.fingerprints = lattice__calloc(update->n_changes + 1, sizeof(*draft.fingerprints));
    if (!draft.fingerprints)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < update->n_changes; i++)
        TRY(draft_change(state, update->changes[i], time_ms, &draft, error));

    for (size_t i = 0; i < update->n_changes; i++) {
        for (size_t j = 0; j < update->changes[i]->n_nodes; j++) {
            struct lattice__node *node = lattice__state_node(state, update->changes[i]->nodes[j]);
            if (node && would_change(&node->conformance, draft.fingerprints[i]))
                take_in(state, node, draft.fingerprints[i], time_ms);
        }
    }
    lattice__leaves_add(state, &draft.leaves);
    return LATTICE_OK;
}

lattice_status lattice__node_conformance_restore(lattice_state *state, struct lattice__node *node,
                                                 const PB(NodeConformance) *stored)
{
    struct lattice__stored_fingerprint *known =
        lattice__state_fingerprint(state, stored->fingerprint);
    if (!known)
        return LATTICE_ERR_CORRUPT;
    node->conformance = (struct lattice__conformance){
        .fingerprint = lattice__fingerprint_share(known),
        .changed_ms = stored->changed_ms,
        .drifted_since_ms = stored->drifted_since_ms,
        .is_stale = stored->stale,
    };
    return LATTICE_OK;
}
