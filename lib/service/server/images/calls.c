/* Calls that have agents do something to their caches, and wait for each. */
#include <string.h>

#include "service/server/images/images.h"

enum {
    LONGEST_REFERENCE = 700
};

/* In its call's arena. */
struct inquiry {
    struct lattice__list link;
    struct lattice__call *call;
    uint64_t id;
    struct lattice__map awaited; /* The names of nodes. */
    lattice__on_image_answer *on_answer;
};

#define FOR_EACH_INQUIRY(each, images) \
    LIST_FOR_EACH (each, &(images)->inquiries, struct inquiry, link)

static void close_inquiry(struct lattice__call *call)
{
    struct inquiry *inquiry = call->userdata;
    lattice__list_remove(&inquiry->link);
    lattice__map_clear(&inquiry->awaited);
    call->on_abandoned = NULL;
}

static void take_answer(struct inquiry *inquiry, const char *node, PB(ImageAnswer) answer)
{
    if (!answer.result || !lattice__map_remove_name(&inquiry->awaited, node))
        return;
    PB(CacheResult) result = *answer.result;
    result.node = (char *)node;
    answer.result = &result;
    bool is_last = !inquiry->awaited.count;
    if (is_last)
        close_inquiry(inquiry->call);
    inquiry->on_answer(inquiry->call, &answer, is_last);
}

static void take_absence(struct inquiry *inquiry, const char *node)
{
    PB(CacheResult) result = PB_INIT(CACHE_RESULT);
    result.outcome = PB_ENUM(CACHE_OUTCOME, FAILED);
    result.message = "its agent is not connected";
    result.hint = "Try again when it is back.";
    PB(ImageAnswer) answer = PB_INIT(IMAGE_ANSWER);
    answer.result = &result;
    take_answer(inquiry, node, answer);
}

void lattice__images_on_answer(struct lattice__session *session, const PB(ImageAnswer) *answer)
{
    FOR_EACH_INQUIRY(inquiry, session->server->images)
    {
        if (inquiry->id == answer->id)
            take_answer(inquiry, session->node, *answer);
    }
}

void lattice__images_on_gone(struct lattice__session *session)
{
    FOR_EACH_INQUIRY(inquiry, session->server->images)
    take_absence(inquiry, session->node);
}

void lattice__images_abort_calls(struct lattice__leader_images *images)
{
    lattice_error error;
    lattice__describe(&error, LATTICE_ERR_UNAVAILABLE, "Run it again. The pulls go on meanwhile.",
                      "the leader has changed");
    FOR_EACH_INQUIRY(inquiry, images)
    lattice__call_abort(inquiry->call, &error);
}

lattice_status lattice__images_ask(struct lattice__call *call, PB(ImageOrder) order,
                                   const struct lattice__map *nodes,
                                   lattice__on_image_answer *on_answer, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    size_t count = 0, cursor = 0;
    OWNED(lattice_free) const char **names = lattice__calloc(nodes->count, sizeof(*names));
    struct inquiry *inquiry = lattice__arena_calloc(&call->arena, 1, sizeof(*inquiry));
    for (const struct lattice__node *node; names && (node = lattice__map_next(nodes, &cursor));)
        names[count++] = lattice__arena_strdup(&call->arena, node->name);
    if (!names || call->arena.failed || !lattice__map_reserve(&inquiry->awaited, count))
        return lattice__fail_nomem(error);
    inquiry->call = call;
    inquiry->id = order.id = ++server->images->last_order_id;
    inquiry->on_answer = on_answer;
    call->userdata = inquiry;
    call->on_abandoned = close_inquiry;
    lattice__list_append(&server->images->inquiries, &inquiry->link);
    for (size_t i = 0; i < count; i++)
        lattice__map_put_name(&inquiry->awaited, names[i], (void *)names[i]);
    /* The call can end only with the last of them. */
    for (size_t i = 0; i < count; i++) {
        struct lattice__session *session = lattice__session_find(server, names[i]);
        if (session)
            lattice__call_send(session->call, &PB_TO_AGENT(IMAGE_ORDER, .image_order = &order));
        else
            take_absence(inquiry, names[i]);
    }
    return LATTICE_OK;
}

lattice_status lattice__images_choose_nodes(const lattice_state *state, const char *hostlist,
                                            const char *group, struct lattice__map *chosen,
                                            lattice_error *error)
{
    OWNED(lattice__map_clear) struct lattice__map named = { 0 };
    TRY(lattice__select_nodes(state, hostlist, &named, error));
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
        if ((*hostlist && !lattice__map_get_name(&named, node->name)) ||
            (*group && strcmp(lattice__node_attributes(node).group, group) != 0))
            continue;
        if (!lattice__map_put_name(chosen, node->name, node))
            return lattice__fail_nomem(error);
    }
    if (*group && !chosen->count)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "`lattice nodes -o wide` shows the groups.",
                             "no such node is in group %s", group);
    return LATTICE_OK;
}

static void pass_on(struct lattice__call *call, const PB(ImageAnswer) *answer, bool is_last)
{
    lattice__call_send(call, answer->result);
    if (is_last)
        lattice__call_end(call, NULL);
}

static lattice_status choose(struct lattice__call *call, struct lattice__map *nodes,
                             lattice_error *error)
{
    const PB(CacheRequest) *request = call->request;
    if (!*request->image || *request->image == '/' || strlen(request->image) > LONGEST_REFERENCE)
        return lattice__fail(
            error, LATTICE_ERR_INVALID,
            "Give NAME/VERSION:TAG for a uenv, or REGISTRY/NAME:TAG for an OCI image.",
            "\"%.100s\" is not an image in a registry", request->image);
    TRY(lattice__images_choose_nodes(server_of(call)->state, request->nodes, request->group, nodes,
                                     error));
    if (!nodes->count)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Start an agent.", "there is no node");
    return LATTICE_OK;
}

static lattice_status send_to_all(struct lattice__call *call, PB(ImageOrder) order,
                                  lattice_error *error)
{
    OWNED(lattice__map_clear) struct lattice__map nodes = { 0 };
    if (!server_of(call)->images)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "Run it again.",
                             "the leader has changed");
    TRY(choose(call, &nodes, error));
    return lattice__images_ask(call, order, &nodes, pass_on, error);
}

#define ORDER(KIND, ...) \
    PB_OF_KIND(ImageOrder, image_order, PB_KIND(IMAGE_ORDER, KIND), __VA_ARGS__)

static lattice_status warm(struct lattice__call *call, const lattice_verdict *verdict,
                           lattice_error *error)
{
    (void)verdict;
    return send_to_all(call, ORDER(WARM, .warm = call->request), error);
}

static lattice_status evict(struct lattice__call *call, const lattice_verdict *verdict,
                            lattice_error *error)
{
    (void)verdict;
    return send_to_all(call, ORDER(EVICT, .evict = call->request), error);
}

static lattice_status audit_then(struct lattice__call *call, const char *verb,
                                 lattice__committed_fn then, lattice_error *error)
{
    const PB(CacheRequest) *request = call->request;
    OWNED(lattice__map_clear) struct lattice__map nodes = { 0 };
    TRY(choose(call, &nodes, error));
    const char *text =
        lattice__arena_format(&call->arena, "%s %s%s on %zu nodes", verb, request->image,
                              request->sticky ? ", sticky," : "", nodes.count);
    return text ? lattice__call_note(call, text, then, NULL, error) : lattice__fail_nomem(error);
}

lattice_status lattice__serve_warm_cache(struct lattice__call *call, lattice_error *error)
{
    return audit_then(call, "warm", warm, error);
}

lattice_status lattice__serve_evict_from_cache(struct lattice__call *call, lattice_error *error)
{
    return audit_then(call, "evict", evict, error);
}

lattice_status lattice__serve_pull_uenv(struct lattice__call *call, lattice_error *error)
{
    PB(CacheRequest) *request = call->request;
    if (request->sticky || request->kind == PB_ENUM(IMAGE_KIND, CONTAINER))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "An operator can use `lattice cache warm`.",
                             "this pulls only a uenv, and not as sticky");
    request->kind = PB_ENUM(IMAGE_KIND, UENV);
    return send_to_all(call, ORDER(WARM, .warm = request, .evicts_nothing = true), error);
}
