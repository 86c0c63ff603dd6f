/* What health has put in the ledger. */
#include "service/server/handlers.h"

struct search {
    struct lattice__inquiry inquiry;
    struct lattice__history_filter filter;
    struct lattice__history_page found;
    struct lattice__page page; /* In the call's arena. Its token is the last entry given. */
};

static lattice_status find_entries(struct lattice__inquiry *inquiry, sqlite3 *index,
                                   lattice_error *error)
{
    struct search *search = (struct search *)inquiry;
    return lattice__index_list_health(index, &search->filter, &inquiry->arena, &search->found,
                                      error);
}

static lattice_status reply(struct lattice__inquiry *inquiry, lattice_error *error)
{
    struct search *search = (struct search *)inquiry;
    struct lattice__call *call = inquiry->call;
    size_t given = 0;
    for (; given < search->found.count && !lattice__page_is_full(&search->page); given++) {
        const PB(LedgerRecord) *record = search->found.records[given];
        const PB(HealthEntry) *entry = record->health;
        PB(HealthRecord) view = PB_INIT(HEALTH_RECORD);
        view.entry = search->page.after = search->found.entries[given];
        view.time_ms = record->time_ms;
        view.node = entry->node;
        view.action = entry->action;
        view.severity = *entry->severity ? entry->severity : "info";
        view.text = entry->text;
        view.event = entry->event;
        view.allocation = entry->job;
        lattice__page_add(call, &search->page, &view);
    }
    PB(HealthHistoryResponse) response = PB_INIT(HEALTH_HISTORY_RESPONSE);
    response.records = (PB(HealthRecord) **)search->page.items;
    response.n_records = search->page.count;
    if (search->found.has_more || given < search->found.count)
        response.next_page_token = lattice__page_token(call, &search->page);
    return lattice__reply_built(call, &response, error);
}

lattice_status lattice__serve_health_history(struct lattice__call *call, lattice_error *error)
{
    const PB(HealthHistoryRequest) *request = call->request;
    uint64_t entry_count = lattice_state_get_ledger_size(server_of(call)->state);
    struct lattice__page page;
    TRY(lattice__page_open(call, request->page_size, request->page_token, &page, error));
    /* A node that was removed still has a history. */
    if (*request->node)
        TRY(lattice__name_check("node", request->node, error));
    struct search *search = lattice__calloc(1, sizeof(*search));
    if (!search)
        return lattice__fail_nomem(error);
    *search = (struct search){ { .entry_count = entry_count,
                                 .lane = LATTICE__SCANNER,
                                 .query = find_entries,
                                 .answer = reply },
                               .page = page };
    search->filter = (struct lattice__history_filter){
        .entry_count = entry_count,
        .uid = LATTICE__ANY_UID,
        .user = "",
        .action = "",
        .node = lattice__arena_strdup(&search->inquiry.arena, request->node),
        .since_ms = request->since_time_ms,
        .until_ms = request->until_time_ms,
        .first = page.after,
        .limit = page.room,
    };
    return lattice__inquiry_start(server_of(call), call, &search->inquiry, error);
}
