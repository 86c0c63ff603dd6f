/* Keeps each node's past within its bounds, and where it can be found by node and by rack. */
#include "core/health/analyzer/model.h"

struct past *lattice__past_new(const char *node)
{
    struct past *past = lattice__calloc(1, sizeof(*past) + strlen(node) + 1);
    if (past)
        memcpy(past->node, node, strlen(node) + 1);
    return past;
}

void lattice__past_free(struct past *past)
{
    lattice_free(past->tallies);
    lattice_free(past->warnings);
    lattice_free(past);
}

static void leave_rack(struct lattice__analyzer *analyzer, struct past *past)
{
    struct rack *rack = MOVE(past->rack);
    lattice__list_remove(&past->in_rack);
    if (rack && lattice__list_is_empty(&rack->pasts))
        lattice_free(lattice__map_remove_name(&analyzer->racks, rack->name));
}

static struct rack *obtain_rack(struct lattice__analyzer *analyzer, const char *name)
{
    struct rack *known = lattice__map_get_name(&analyzer->racks, name);
    if (known)
        return known;
    OWNED(lattice_free) struct rack *rack = lattice__calloc(1, sizeof(*rack) + strlen(name) + 1);
    if (!rack)
        return NULL;
    memcpy(rack->name, name, strlen(name) + 1);
    return lattice__map_put_name(&analyzer->racks, rack->name, rack) ? MOVE(rack) : NULL;
}

bool lattice__past_move(struct lattice__analyzer *analyzer, struct past *past, const char *rack)
{
    if (strcmp(past->rack ? past->rack->name : "", rack) == 0)
        return true;
    struct rack *next = *rack ? obtain_rack(analyzer, rack) : NULL;
    if (*rack && !next)
        return false;
    leave_rack(analyzer, past);
    past->rack = next;
    if (next)
        lattice__list_append(&next->pasts, &past->in_rack);
    return true;
}

bool lattice__past_adopt(struct lattice__analyzer *analyzer, struct past *past, const char *rack)
{
    if (!lattice__map_reserve(&analyzer->pasts, 1) || !lattice__past_move(analyzer, past, rack)) {
        lattice__past_free(past);
        return false;
    }
    lattice__analyzer_forget(analyzer, past->node);
    lattice__map_put_name(&analyzer->pasts, past->node, past);
    lattice__list_append(&analyzer->all_pasts, &past->in_all);
    lattice__past_set_deadline(analyzer, past);
    return true;
}

void lattice__analyzer_forget(struct lattice__analyzer *analyzer, const char *node)
{
    struct past *past = lattice__map_remove_name(&analyzer->pasts, node);
    if (!past)
        return;
    leave_rack(analyzer, past);
    lattice__list_remove(&past->in_all);
    lattice__past_free(past);
}

struct rule_tally *lattice__past_find_tally(const struct past *past, uint64_t rule,
                                            uint64_t subject)
{
    for (size_t i = 0; i < past->tally_count; i++) {
        if (past->tallies[i].rule == rule && past->tallies[i].subject == subject)
            return &past->tallies[i];
    }
    return NULL;
}

struct warning *lattice__past_find_warning(const struct past *past, uint64_t rule, uint64_t subject)
{
    for (size_t i = 0; i < past->warning_count; i++) {
        if (past->warnings[i].rule == rule && past->warnings[i].subject == subject)
            return &past->warnings[i];
    }
    return NULL;
}

/* Of the rule that has the most, the one that has seen least, and then the stalest. A flood of
 * events that all differ thus displaces only its own kind. */
static struct rule_tally *least_useful_tally(struct past *past)
{
    struct rule_tally *worst = past->tallies;
    size_t worst_peers = 0;
    for (struct rule_tally *tally = past->tallies; tally < past->tallies + past->tally_count;
         tally++) {
        size_t peers = 0;
        for (size_t i = 0; i < past->tally_count; i++)
            peers += past->tallies[i].rule == tally->rule;
        bool is_emptier = tally->count != worst->count ? tally->count < worst->count
                                                       : tally->last_ms < worst->last_ms;
        if (peers > worst_peers || (peers == worst_peers && is_emptier)) {
            worst = tally;
            worst_peers = peers;
        }
    }
    return worst;
}

struct rule_tally *lattice__past_add_tally(struct past *past, uint64_t rule, uint64_t subject)
{
    bool is_full = past->tally_count == MOST_TALLIES;
    if (!is_full && !RESERVE(past->tallies, past->tally_capacity, past->tally_count + 1))
        return NULL;
    struct rule_tally *tally =
        is_full ? least_useful_tally(past) : &past->tallies[past->tally_count++];
    *tally = (struct rule_tally){ rule, subject };
    return tally;
}

/* On a whole minute, since every node is looked at then. */
void lattice__past_set_deadline(struct lattice__analyzer *analyzer, const struct past *past)
{
    uint64_t first_ms = UINT64_MAX;
    for (size_t i = 0; i < past->tally_count; i++)
        first_ms = LESSER(first_ms, past->tallies[i].expires_ms);
    for (size_t i = 0; i < past->warning_count; i++)
        first_ms = LESSER(first_ms, past->warnings[i].until_ms);
    if (first_ms < analyzer->deadline_ms)
        analyzer->deadline_ms =
            LESSER(analyzer->deadline_ms, (first_ms / MINUTE_MS + 1) * MINUTE_MS);
}
