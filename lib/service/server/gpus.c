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

static lattice_status find_requested(const struct lattice__call *call, struct lattice__card **card,
                                     lattice_error *error)
{
    const PB(GpuRequest) *request = call->request;
    if (strlen(request->reason) > LONGEST_REASON_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Shorten it.",
                             "the reason is longer than the limit of %d bytes",
                             LONGEST_REASON_BYTES);
    return lattice__state_find_card(server_of(call)->state, request->id, card, error);
}

lattice_status lattice__serve_get_gpu(struct lattice__call *call, lattice_error *error)
{
    struct lattice__card *card;
    TRY(find_requested(call, &card, error));
    PB(Gpu) view = view_of(call, card);
    lattice__gpu_view_add_details(&server_of(call)->trusting, &call->arena, &view,
                                  lattice__wall_ms());
    return lattice__reply_built(call, &view, error);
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
    return lattice__serve_get_gpu(call, error);
}

/* The note is committed after the engine's verdict, and records who asked for it. */
static lattice_status commit(struct lattice__call *call, const char *subject, const char *reason,
                             lattice__committed_fn committed, lattice_error *error)
{
    TRY(lattice__control_step_trust(server_of(call), error));
    return lattice__call_note(
        call, lattice__arena_format(&call->arena, "%s%s%s", subject, *reason ? ": " : "", reason),
        committed, NULL, error);
}

static lattice_status with_hint(lattice_status status, lattice_error *error)
{
    if (status == LATTICE_ERR_STATE && !*error->hint)
        lattice__error_set_hint(error, "`lattice trust show` tells how things stand.");
    return status;
}

static lattice_status act(struct lattice__call *call, lattice_trust_action action,
                          lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    const PB(GpuRequest) *request = call->request;
    struct lattice__card *card;
    TRY(find_requested(call, &card, error));
    if (lattice__call_was_done(call, &(uint64_t){ 0 }))
        return lattice__serve_get_gpu(call, error);
    TRY(lattice__quorum_check_room(server->quorum, error));
    TRY(with_hint(lattice_trust_act(server->trusting.engine,
                                    lattice__watched_find(&server->trusting, card->uuid)->gpu,
                                    action, claims_of(call)->subject, request->reason,
                                    lattice__wall_ms(), error),
                  error));
    return commit(call, lattice__card_label(card).text, request->reason, reply_with_gpu, error);
}

lattice_status lattice__serve_quarantine_gpu(struct lattice__call *call, lattice_error *error)
{
    return act(call, LATTICE_ACTION_QUARANTINE, error);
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

static bool is_on_card(const struct lattice__call *call, const struct lattice__card *card)
{
    const struct lattice__allocation *job =
        lattice__state_allocation(server_of(call)->state, claims_of(call)->job);
    for (uint32_t i = 0; job && i < job->gpu_uuid_count; i++) {
        if (strcmp(job->gpu_uuids[i], card->uuid) == 0)
            return true;
    }
    return false;
}

lattice_status lattice__serve_report_anomaly(struct lattice__call *call, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    struct lattice__card *card;
    TRY(find_requested(call, &card, error));
    if (!lattice__caller_is_operator(call) && !is_on_card(call, card))
        return lattice__fail(error, LATTICE_ERR_DENIED, "Report it from within the job.",
                             "only an operator, or a job that has GPU %s, may report on it",
                             lattice__card_label(card).text);
    TRY(lattice_trust_add_anomaly(
        server->trusting.engine, lattice__watched_find(&server->trusting, card->uuid)->gpu,
        ((PB(GpuRequest) *)call->request)->reason, lattice__wall_ms(), error));
    TRY(lattice__control_step_trust(server, error));
    return lattice__reply_empty(call, NULL, error);
}

lattice_status lattice__serve_get_trust(struct lattice__call *call, lattice_error *error)
{
    PB(TrustStatus) view =
        lattice__trust_view(&server_of(call)->trusting, &call->arena, lattice__wall_ms());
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
    TRY(with_hint(
        lattice_trust_resume_probe(server->trusting.engine, probe, lattice__wall_ms(), error),
        error));
    return commit(call, lattice_probe_name(probe), "", reply_with_trust, error);
}
