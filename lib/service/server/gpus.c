#include <string.h>

#include "service/server/handlers.h"

enum {
    LONGEST_REASON_BYTES = 200
};

static PB(Gpu) view_of(struct lattice__call *call, const struct lattice__card *card)
{
    PB(Gpu) view =
        lattice__gpu_view(&server_of(call)->trusting, &call->arena, card, lattice__wall_ms());
    lattice__caller_hide_jobs(call, view.allocations, &view.n_allocations);
    return view;
}

static lattice_status find_card(const struct lattice__call *call, const char *id,
                                const char *reason, struct lattice__card **card,
                                lattice_error *error)
{
    if (strlen(reason) > LONGEST_REASON_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Shorten it.",
                             "the reason is longer than the limit of %d bytes",
                             LONGEST_REASON_BYTES);
    return lattice__state_find_card(server_of(call)->state, id, card, error);
}

static lattice_gpu number_of(const struct lattice__call *call, const struct lattice__card *card)
{
    return lattice__watched_find(&server_of(call)->trusting, card->uuid)->gpu;
}

static lattice_status reply_with_card(struct lattice__call *call, const struct lattice__card *card,
                                      lattice_error *error)
{
    PB(Gpu) view = view_of(call, card);
    lattice__gpu_view_add_details(&server_of(call)->trusting, &call->arena, &view,
                                  lattice__wall_ms());
    lattice__gpu_view_add_anomalies(call, &view);
    return lattice__reply_built(call, &view, error);
}

lattice_status lattice__serve_get_gpu(struct lattice__call *call, lattice_error *error)
{
    struct lattice__card *card;
    TRY(find_card(call, ((PB(GpuRequest) *)call->request)->id, "", &card, error));
    return reply_with_card(call, card, error);
}

lattice_status lattice__serve_list_gpus(struct lattice__call *call, lattice_error *error)
{
    const lattice_state *state = server_of(call)->state;
    const PB(ListGpusRequest) *request = call->request;
    struct lattice__page page;
    TRY(lattice__page_open(call, request->page_size, request->page_token, &page, error));
    OWNED(lattice__map_clear) struct lattice__map named = { 0 };
    TRY(lattice__select_nodes(state, request->nodes, &named, error));
    uint32_t states = lattice__filter_bits((const int *)request->state, request->n_state);

    PB(ListGpusResponse) response = PB_INIT(LIST_GPUS_RESPONSE);
    LIST_FOR_EACH (card, &state->records->cards, struct lattice__card, link) {
        if (card->number <= page.after || !(states >> lattice__card_state(card) & 1) ||
            (!card->is_present && !request->absent) ||
            (named.count && !lattice__map_get_name(&named, card->node)))
            continue;
        if (lattice__page_is_full(&page)) {
            response.next_page_token = lattice__page_token(call, &page);
            break;
        }
        PB(Gpu) view = view_of(call, card);
        lattice__page_add(call, &page, &view);
        page.after = card->number;
    }
    response.gpus = (PB(Gpu) **)page.items;
    response.n_gpus = page.count;
    return lattice__reply_built(call, &response, error);
}

static lattice_status reply_with_gpu(struct lattice__call *call, const lattice_verdict *verdict,
                                     lattice_error *error)
{
    (void)verdict;
    return reply_with_card(call, lattice__state_card(server_of(call)->state, call->userdata),
                           error);
}

/* The note is committed after the engine's verdict, and records who asked for it. */
static lattice_status commit(struct lattice__call *call, const struct lattice__card *card,
                             const char *reason, lattice_error *error)
{
    TRY(lattice__control_step_trust(server_of(call), error));
    char *uuid = lattice__arena_strdup(&call->arena, card->uuid);
    char *note = lattice__arena_format(&call->arena, "%s%s%s", lattice__card_label(card).text,
                                       *reason ? ": " : "", reason);
    return lattice__call_note(call, uuid ? note : NULL, reply_with_gpu, uuid, error);
}

static lattice_status act(struct lattice__call *call, lattice_trust_action action,
                          lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    const PB(GpuRequest) *request = call->request;
    struct lattice__card *card;
    TRY(find_card(call, request->id, request->reason, &card, error));
    if (lattice__call_was_done(call, &(uint64_t){ 0 }))
        return reply_with_card(call, card, error);
    TRY(lattice__quorum_check_room(server->quorum, error));
    TRY(lattice_trust_act(server->trusting.engine, number_of(call, card), action,
                          claims_of(call)->subject, request->reason, lattice__wall_ms(), error));
    return commit(call, card, request->reason, error);
}

lattice_status lattice__serve_quarantine_gpu(struct lattice__call *call, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    const PB(QuarantineRequest) *request = call->request;
    uint64_t now_ms = lattice__wall_ms();
    struct lattice__card *card;
    TRY(find_card(call, request->id, request->reason, &card, error));
    if (request->since_time_ms > now_ms || (request->since_time_ms && request->no_recall))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a past time, or no recall.",
                             "a recall cannot start then");
    if (lattice__call_was_done(call, &(uint64_t){ 0 }))
        return reply_with_card(call, card, error);
    TRY(lattice__quorum_check_room(server->quorum, error));
    if (request->since_time_ms || request->no_recall)
        TRY(lattice_trust_quarantine_since(server->trusting.engine, number_of(call, card),
                                           claims_of(call)->subject, request->reason,
                                           request->no_recall ? UINT64_MAX : request->since_time_ms,
                                           now_ms, error));
    else
        TRY(lattice_trust_act(server->trusting.engine, number_of(call, card),
                              LATTICE_ACTION_QUARANTINE, claims_of(call)->subject, request->reason,
                              now_ms, error));
    return commit(call, card, request->reason, error);
}

lattice_status lattice__serve_reinstate_gpu(struct lattice__call *call, lattice_error *error)
{
    return act(call, LATTICE_ACTION_REINSTATE, error);
}

lattice_status lattice__serve_approve_gpu(struct lattice__call *call, lattice_error *error)
{
    return act(call, LATTICE_ACTION_APPROVE, error);
}

lattice_status lattice__serve_reject_gpu(struct lattice__call *call, lattice_error *error)
{
    return act(call, LATTICE_ACTION_REJECT, error);
}

lattice_status lattice__serve_deep_test_gpu(struct lattice__call *call, lattice_error *error)
{
    return act(call, LATTICE_ACTION_DEEP_TEST, error);
}

lattice_status lattice__serve_condemn_gpu(struct lattice__call *call, lattice_error *error)
{
    return act(call, LATTICE_ACTION_CONDEMN, error);
}

lattice_status lattice__serve_get_trust(struct lattice__call *call, lattice_error *error)
{
    PB(TrustStatus) view =
        lattice__trust_view(&server_of(call)->trusting, &call->arena, lattice__wall_ms());
    lattice__trust_view_add_anomalies(call, &view);
    return lattice__reply_built(call, &view, error);
}

static lattice_status reply_with_trust(struct lattice__call *call, const lattice_verdict *verdict,
                                       lattice_error *error)
{
    (void)verdict;
    return lattice__serve_get_trust(call, error);
}

lattice_status lattice__serve_resume_probe(struct lattice__call *call, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    lattice_probe probe = (lattice_probe)((PB(ResumeProbeRequest) *)call->request)->probe;
    if (lattice__call_was_done(call, &(uint64_t){ 0 }))
        return lattice__serve_get_trust(call, error);
    TRY(lattice__quorum_check_room(server->quorum, error));
    TRY(lattice_trust_resume_probe(server->trusting.engine, probe, lattice__wall_ms(), error));
    TRY(lattice__control_step_trust(server, error));
    return lattice__call_note(call, lattice_probe_name(probe), reply_with_trust, NULL, error);
}
