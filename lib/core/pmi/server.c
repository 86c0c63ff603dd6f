#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/pmi/model.h"

enum {
    DEFAULT_LIMIT_BYTES = 256 << 20,
    QUOTED_BYTES = 60,
};

DEFINE_OWNED(lattice_pmi, lattice_pmi_free)

static bool is_local(const lattice_pmi_options *options, uint32_t rank)
{
    return (options->rank_nodes ? options->rank_nodes[rank] : 0) == options->node;
}

static lattice_status check_options(const lattice_pmi_options *options, lattice_error *error)
{
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    const char *name = options->job_name ? options->job_name : "";
    size_t length = strspn(name, allowed);
    if (length == 0 || name[length] || length >= sizeof(((lattice_pmi *)NULL)->job_name))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Use 1 to 63 letters, digits, '.', '-' and '_'.",
                             "\"%s\" cannot be the name of a job", name);
    if (!options->on_reply || !options->on_abort)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL",
                             options->on_reply ? "on_abort" : "on_reply");
    if (options->rank_count > INT32_MAX)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "PMI cannot number %u ranks",
                             options->rank_count);
    return LATTICE_OK;
}

static lattice_status add_ranks(lattice_pmi *pmi, lattice_error *error)
{
    const lattice_pmi_options *options = &pmi->options;
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < options->rank_count; rank++)
        count += is_local(options, rank);
    if (count == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave out nodes that have none.",
                             "node %u has no rank", options->node);
    if (count < options->rank_count && !options->on_fence)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "on_fence is NULL, and other nodes have ranks");

    pmi->ranks = lattice__calloc(count, sizeof(*pmi->ranks));
    if (!pmi->ranks)
        return lattice__fail_nomem(error);
    for (uint32_t rank = 0; rank < options->rank_count; rank++) {
        if (is_local(options, rank)) {
            pmi->ranks[pmi->local_count].number = rank;
            pmi->ranks[pmi->local_count++].state = LATTICE_PMI_RANK_SILENT;
        }
    }
    return LATTICE_OK;
}

lattice_status lattice_pmi_new(const lattice_pmi_options *options, lattice_pmi **out,
                               lattice_error *error)
{
    if (!options || !out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL", out ? "options" : "out");
    OWNED(lattice_pmi_free) lattice_pmi *pmi = lattice__calloc(1, sizeof(*pmi));
    if (!pmi)
        return lattice__fail_nomem(error);
    lattice_pmi_options *own = &pmi->options;
    TRY(lattice__options_copy(own, sizeof(*own), options, error));
    TRY(check_options(own, error));
    TRY(add_ranks(pmi, error));

    lattice__text_format(pmi->job_name, sizeof(pmi->job_name), "%s", own->job_name);
    lattice__pmi_describe_mapping(own->rank_nodes, own->rank_count, pmi->mapping,
                                  sizeof(pmi->mapping));
    pmi->store.limit_bytes = own->limit_bytes ? own->limit_bytes : DEFAULT_LIMIT_BYTES;
    own->job_name = NULL;
    own->rank_nodes = NULL;
    *out = MOVE(pmi);
    return LATTICE_OK;
}

void lattice_pmi_free(lattice_pmi *pmi)
{
    if (!pmi)
        return;
    lattice__pmi_store_clear(&pmi->store);
    lattice_free(pmi->ranks);
    lattice_free(pmi);
}

static int compare_with_rank(const void *number, const void *rank)
{
    uint32_t a = *(const uint32_t *)number, b = ((const struct lattice__pmi_rank *)rank)->number;
    return (a > b) - (a < b);
}

static struct lattice__pmi_rank *find_rank(const lattice_pmi *pmi, uint32_t number)
{
    return bsearch(&number, pmi->ranks, pmi->local_count, sizeof(*pmi->ranks), compare_with_rank);
}

lattice_pmi_rank_state lattice_pmi_get_rank_state(const lattice_pmi *pmi, uint32_t rank)
{
    const struct lattice__pmi_rank *found = find_rank(pmi, rank);
    return found ? found->state : LATTICE_PMI_RANK_UNKNOWN;
}

void lattice__pmi_send(const lattice_pmi *pmi, const struct lattice__pmi_rank *rank,
                       struct lattice__pmi_reply *reply)
{
    lattice__pmi_end_reply(reply);
    pmi->options.on_reply(rank->number, reply->text, reply->size, pmi->options.userdata);
}

static void mark_failed(struct lattice__pmi_rank *rank)
{
    rank->state = LATTICE_PMI_RANK_FAILED;
    rank->awaited_key[0] = '\0';
}

lattice_status lattice__pmi_reject(struct lattice__pmi_call *call, const char *fault)
{
    struct lattice__pmi_rank *rank = call->rank;
    mark_failed(rank);
    size_t size = rank->input_size - (rank->input[rank->input_size - 1] == '\n');
    return lattice__fail(call->error, LATTICE_ERR_INVALID,
                         "Only an MPI or PMI library may write to PMI_FD.",
                         "rank %u sent malformed PMI input, %s: \"%.*s\"", rank->number, fault,
                         (int)LESSER(size, QUOTED_BYTES), rank->input);
}

lattice_status lattice__pmi_refuse(uint32_t rank, const char *command, lattice_error *error)
{
    if (strcmp(command, "spawn") == 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Start all ranks at once.",
                             "rank %u called MPI_Comm_spawn, which is not supported", rank);
    return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                         "rank %u asked for \"%s\", which is not supported", rank, command);
}

const char *lattice__pmi_get_attribute(const lattice_pmi *pmi, const char *key)
{
    return pmi->mapping[0] && strcmp(key, "PMI_process_mapping") == 0 ? pmi->mapping : NULL;
}

lattice_status lattice__pmi_get_key(struct lattice__pmi_call *call, const char **key)
{
    *key = lattice__pmi_get_field(&call->request, "key");
    if (!*key || !**key || strlen(*key) > LATTICE__PMI_KEY_BYTES)
        return lattice__pmi_reject(call, "no key of 1 to 64 bytes");
    return LATTICE_OK;
}

lattice_status lattice__pmi_put(struct lattice__pmi_call *call, enum lattice__pmi_scope scope)
{
    const char *key, *value = lattice__pmi_get_field(&call->request, "value");
    TRY(lattice__pmi_get_key(call, &key));
    if (!value || strlen(value) > LATTICE__PMI_VALUE_BYTES)
        return lattice__pmi_reject(call, "no value of at most 1024 bytes");
    return lattice__pmi_store_put(&call->pmi->store, scope, key, value, call->error);
}

lattice_status lattice__pmi_finalize(struct lattice__pmi_call *call)
{
    if (call->rank->state == LATTICE_PMI_RANK_IN_FENCE)
        return lattice__pmi_reject(call, "a finalize during a fence");
    call->rank->state = LATTICE_PMI_RANK_FINALIZED;
    call->rank->sends_frames = false;
    call->rank->awaited_key[0] = '\0';
    return LATTICE_OK;
}

lattice_status lattice__pmi_abort(struct lattice__pmi_call *call)
{
    const char *code = lattice__pmi_get_field(&call->request, "exitcode");
    const char *given = lattice__pmi_get_field(&call->request, "message");
    if (!given)
        given = lattice__pmi_get_field(&call->request, "msg");
    char message[LATTICE__PMI_VALUE_BYTES];
    lattice__text_format(message, sizeof(message), "%s", given ? given : "");

    int exit_code = 1;
    uint64_t magnitude;
    if (code && lattice__text_to_number(code + (*code == '-'), &magnitude) &&
        magnitude <= INT32_MAX)
        exit_code = *code == '-' ? -(int)magnitude : (int)magnitude;
    mark_failed(call->rank);
    call->pmi->options.on_abort(call->rank->number, exit_code, message,
                                call->pmi->options.userdata);
    return LATTICE_OK;
}

static void release_ranks(lattice_pmi *pmi)
{
    pmi->fenced_count = 0;
    for (struct lattice__pmi_rank *rank = pmi->ranks; rank < pmi->ranks + pmi->local_count;
         rank++) {
        if (rank->state != LATTICE_PMI_RANK_IN_FENCE)
            continue;
        rank->state = LATTICE_PMI_RANK_JOINED;
        struct lattice__pmi_reply reply;
        if (rank->sends_frames)
            lattice__pmi2_start_release(&reply, rank);
        else
            lattice__pmi1_start_release(&reply);
        lattice__pmi_send(pmi, rank, &reply);
    }
}

lattice_status lattice__pmi_enter_fence(struct lattice__pmi_call *call)
{
    lattice_pmi *pmi = call->pmi;
    if (call->rank->state == LATTICE_PMI_RANK_IN_FENCE)
        return lattice__pmi_reject(call, "a fence during a fence");
    call->rank->state = LATTICE_PMI_RANK_IN_FENCE;
    if (++pmi->fenced_count < pmi->local_count)
        return LATTICE_OK;

    OWNED(lattice__buffer_clear) struct lattice__buffer news = pmi->store.news;
    pmi->store.news = (struct lattice__buffer){ 0 };
    if (pmi->options.on_fence)
        pmi->options.on_fence(news.data ? news.data : "", news.size, pmi->options.userdata);
    else
        release_ranks(pmi);
    return LATTICE_OK;
}

lattice_status lattice_pmi_finish_fence(lattice_pmi *pmi, const void *data, size_t size,
                                        lattice_error *error)
{
    if (!data && size)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "data is NULL");
    if (pmi->fenced_count < pmi->local_count)
        return lattice__fail(error, LATTICE_ERR_STATE, "Wait for on_fence.",
                             "only %u of this node's %u ranks are in a fence", pmi->fenced_count,
                             pmi->local_count);
    TRY(lattice__pmi_store_merge(&pmi->store, data, size, error));
    release_ranks(pmi);
    return LATTICE_OK;
}

static size_t append_input(struct lattice__pmi_rank *rank, const char *bytes, size_t size)
{
    size = LESSER(size, sizeof(rank->input) - rank->input_size);
    memcpy(rank->input + rank->input_size, bytes, size);
    rank->input_size += size;
    return size;
}

/* These two take bytes up to the end of one message, and answer it if it is whole. */
static lattice_status take_line(struct lattice__pmi_call *call, const char *bytes, size_t *size)
{
    struct lattice__pmi_rank *rank = call->rank;
    const char *end = memchr(bytes, '\n', *size);
    *size = append_input(rank, bytes, end ? (size_t)(end - bytes) + 1 : *size);
    if (!end && rank->input_size < sizeof(rank->input))
        return LATTICE_OK;
    lattice_status status = lattice__pmi1_answer(call, rank->input_size);
    rank->input_size = 0;
    return status;
}

static lattice_status take_frame(struct lattice__pmi_call *call, const char *bytes, size_t *size)
{
    struct lattice__pmi_rank *rank = call->rank;
    size_t offered = *size, frame_size;
    *size = 0;
    if (rank->input_size < LATTICE__PMI_HEADER_BYTES)
        *size = append_input(rank, bytes,
                             LESSER(offered, LATTICE__PMI_HEADER_BYTES - rank->input_size));
    if (rank->input_size < LATTICE__PMI_HEADER_BYTES)
        return LATTICE_OK;
    if (!lattice__pmi_parse_header(rank->input, &frame_size))
        return lattice__pmi_reject(call, "a frame without a length");
    size_t whole_size = LATTICE__PMI_HEADER_BYTES + frame_size;
    if (whole_size > sizeof(rank->input))
        return lattice__pmi_reject(call, "a frame that is too long");

    *size +=
        append_input(rank, bytes + *size, LESSER(offered - *size, whole_size - rank->input_size));
    if (rank->input_size < whole_size)
        return LATTICE_OK;
    lattice_status status = lattice__pmi2_answer(call, whole_size);
    rank->input_size = 0;
    return status;
}

lattice_status lattice_pmi_receive(lattice_pmi *pmi, uint32_t rank, const void *bytes, size_t size,
                                   size_t *taken, lattice_error *error)
{
    size_t ignored;
    taken = taken ? taken : &ignored;
    *taken = 0;
    if (!bytes && size)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "bytes is NULL");
    struct lattice__pmi_call call;
    call.pmi = pmi;
    call.rank = find_rank(pmi, rank);
    call.error = error;
    if (!call.rank)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "rank %u is not on node %u", rank,
                             pmi->options.node);

    while (*taken < size && call.rank->state != LATTICE_PMI_RANK_FAILED) {
        const char *next = (const char *)bytes + *taken;
        size_t held = call.rank->input_size, part = size - *taken;
        lattice_status status = call.rank->sends_frames ? take_frame(&call, next, &part)
                                                        : take_line(&call, next, &part);
        if (status == LATTICE_ERR_NOMEM || status == LATTICE_ERR_LIMIT)
            call.rank->input_size = held;
        else
            *taken += part;
        TRY(status);
    }
    *taken = size;
    return LATTICE_OK;
}
