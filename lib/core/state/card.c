#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "core/state/apply.h"

struct lattice__card *lattice__state_card(const lattice_state *state, const char *uuid)
{
    return lattice__map_get_name(&state->records->cards_by_uuid, uuid);
}

static struct lattice__card *card_at(const struct lattice__records *records,
                                     const PB(NodeAttributes) *attributes, size_t index)
{
    return attributes && index < attributes->n_gpu_uuids
               ? lattice__map_get_name(&records->cards_by_uuid, attributes->gpu_uuids[index])
               : NULL;
}

struct lattice__card *lattice__node_card(const lattice_state *state,
                                         const struct lattice__node *node, uint32_t index)
{
    return card_at(state->records, node->registration->attributes, index);
}

lattice_status lattice__state_find_card(const lattice_state *state, const char *name,
                                        struct lattice__card **card, lattice_error *error)
{
    const char *colon = strchr(name, ':');
    uint64_t index;
    *card = lattice__state_card(state, name);
    if (colon && colon - name <= LATTICE__LONGEST_NAME &&
        lattice__text_to_number(colon + 1, &index) && index < LATTICE__MOST_NODE_GPUS) {
        char node_name[LATTICE__LONGEST_NAME + 1] = "";
        memcpy(node_name, name, (size_t)(colon - name));
        struct lattice__node *node;
        TRY(lattice__state_find_node(state, node_name, &node, error));
        *card = lattice__node_card(state, node, (uint32_t)index);
        if (!*card && index < lattice__node_attributes(node).gpu_count)
            return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                                 "Set gpus.discover in its agent's configuration.",
                                 "GPU %s is only declared, so nothing is known of it", name);
    }
    if (!*card)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "Name it as NODE:INDEX or by its UUID. `lattice gpus` shows them.",
                             "there is no GPU \"%.140s\"", name);
    return LATTICE_OK;
}

struct lattice__label lattice__card_label(const struct lattice__card *card)
{
    struct lattice__label label;
    if (card->is_present)
        snprintf(label.text, sizeof(label.text), "%s:%u", card->node, card->index);
    else
        snprintf(label.text, sizeof(label.text), "%s", card->uuid);
    return label;
}

static struct lattice__card *new_card(const char *uuid)
{
    size_t size = strlen(uuid) + 1;
    struct lattice__card *card = lattice__calloc(1, sizeof(*card) + size);
    if (card)
        memcpy(card->uuid, uuid, size);
    return card;
}

void lattice__cards_free(struct lattice__list *cards)
{
    LIST_FOR_EACH (card, cards, struct lattice__card, link) {
        lattice__list_remove(&card->link);
        lattice__message_free(card->belief);
        lattice__message_free(card->window);
        lattice_free(card);
    }
}

static void keep(struct lattice__records *records, struct lattice__card *card)
{
    lattice__list_append(&records->cards, &card->link);
    lattice__map_put_name(&records->cards_by_uuid, card->uuid, card);
    card->number = records->cards_by_uuid.count;
}

lattice_status lattice__cards_prepare(struct lattice__records *records,
                                      const PB(NodeAttributes) *attributes,
                                      struct lattice__list *fresh, lattice_error *error)
{
    size_t count = attributes ? attributes->n_gpu_uuids : 0;
    if (count > LATTICE__MOST_NODE_GPUS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "a node can have at most %d GPUs",
                             LATTICE__MOST_NODE_GPUS);
    if (count && !lattice__map_reserve(&records->cards_by_uuid, count))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (strcmp(attributes->gpu_uuids[i], attributes->gpu_uuids[j]) == 0)
                return lattice__fail(error, LATTICE_ERR_INVALID, "", "GPU %.130s is listed twice",
                                     attributes->gpu_uuids[i]);
        }
        if (card_at(records, attributes, i))
            continue;
        struct lattice__card *card = new_card(attributes->gpu_uuids[i]);
        if (!card)
            return lattice__fail_nomem(error);
        lattice__list_append(fresh, &card->link);
    }
    return LATTICE_OK;
}

void lattice__cards_take_out(lattice_state *state, const struct lattice__node *node)
{
    struct lattice__card *card;
    for (uint32_t i = 0; (card = lattice__node_card(state, node, i)); i++) {
        if (strcmp(card->node, node->name) == 0) {
            card->is_present = false;
            lattice__emit(state, LATTICE_EVENT_GPU_MOVED, 0, card->uuid);
        }
    }
}

void lattice__cards_put_in(lattice_state *state, const struct lattice__node *node,
                           struct lattice__list *fresh)
{
    LIST_FOR_EACH (card, fresh, struct lattice__card, link)
        keep(state->records, card);
    struct lattice__card *card;
    for (uint32_t i = 0; (card = lattice__node_card(state, node, i)); i++) {
        snprintf(card->node, sizeof(card->node), "%s", node->name);
        card->index = i;
        card->is_present = true;
        lattice__emit(state, LATTICE_EVENT_GPU_MOVED, 0, card->uuid);
    }
}

void lattice__windows_add(struct lattice__windows *windows, const PB(FaultWindow) *window)
{
    uint64_t *ends_ms = windows->ends_ms;
    while (windows->count && ends_ms[2 * windows->count - 2] >= window->since_ms)
        windows->count--;
    if (windows->count == LATTICE__MOST_WINDOWS) {
        memmove(ends_ms + 1, ends_ms + 3, sizeof(windows->ends_ms) - 3 * sizeof(*ends_ms));
        windows->count--;
    }
    ends_ms[2 * windows->count] = window->since_ms;
    ends_ms[2 * windows->count + 1] = window->until_ms;
    windows->count++;
}

PB(StoredGpu) lattice__card_store(const struct lattice__card *card)
{
    PB(StoredGpu) stored = PB_INIT(STORED_GPU);
    stored.uuid = (char *)card->uuid;
    stored.belief = card->belief;
    stored.window = card->window;
    stored.earlier_windows_ms = (uint64_t *)card->earlier.ends_ms;
    stored.n_earlier_windows_ms = 2 * card->earlier.count;
    stored.node = (char *)card->node;
    stored.index = card->index;
    stored.present = card->is_present;
    return stored;
}

lattice_status lattice__card_restore(lattice_state *state, const PB(StoredGpu) *stored,
                                     lattice_error *error)
{
    TRY(lattice__name_check("GPU", stored->uuid, error));
    TRY(lattice__name_check("node", stored->node, error));
    if (lattice__state_card(state, stored->uuid) || stored->index >= LATTICE__MOST_NODE_GPUS ||
        stored->n_earlier_windows_ms % 2 ||
        stored->n_earlier_windows_ms / 2 > LATTICE__MOST_WINDOWS ||
        (stored->belief && !stored->belief->state) ||
        (stored->belief && stored->belief->state >= PB_ENUM(TRUST_STATE, QUARANTINED) &&
         stored->belief->onset_ms && !stored->window))
        return LATTICE_ERR_CORRUPT;
    struct lattice__card *card =
        lattice__map_reserve(&state->records->cards_by_uuid, 1) ? new_card(stored->uuid) : NULL;
    if (!card)
        return lattice__fail_nomem(error);
    keep(state->records, card);
    snprintf(card->node, sizeof(card->node), "%s", stored->node);
    card->index = stored->index;
    card->is_present = stored->present;
    card->earlier.count = stored->n_earlier_windows_ms / 2;
    for (size_t i = 0; i < stored->n_earlier_windows_ms; i++)
        card->earlier.ends_ms[i] = stored->earlier_windows_ms[i];
    if ((stored->belief && !(card->belief = lattice__message_clone(stored->belief))) ||
        (stored->window && !(card->window = lattice__message_clone(stored->window))))
        return lattice__fail_nomem(error);
    return LATTICE_OK;
}
