/* What libpmix asks of its host. It asks on a thread of its own, which passes each request to the
 * loop. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/pmi/refusal.h"
#include "service/wireup/pmix_library.h"
#include "service/wireup/pmix_seal.h"
#include "system/net/socket.h"
#include "system/os/file.h"

enum kind {
    CONNECTED,
    FINALIZED,
    ABORTED,
    REFUSED,
    FENCE,
};

struct request {
    enum kind kind;
    uint32_t rank;
    int exit_code;
    size_t member_count; /* Of a fence; 0 for all ranks. */
    pmix_modex_cbfunc_t release;
    void *release_userdata;
    struct lattice__list link;
    size_t size;
    char data[]; /* A fence's data, an abort's message, or what was refused. A NUL follows it. */
};

struct lattice__pmix {
    struct lattice__wireup *wireup;
    struct lattice__pmix_library library;
    struct lattice__path socket;
    int requests[2]; /* A pipe of pointers. */
    struct lattice__watch *watch;

    uint32_t connected_count;
    bool has_gathered; /* Every rank of the step has connected. */
    struct lattice__list fences;
    struct lattice__task next_fence;
};

/* The pipe's writing end, which is all that libpmix's thread knows of us, and is never closed. Most
 * callbacks have no argument for it, but they all come after a client has connected. */
static _Thread_local int request_fd = -1;

static bool post(const struct request *fields, const void *data, size_t size)
{
    struct request *request = lattice__calloc(1, sizeof(*request) + size + 1);
    if (!request)
        return false;
    *request = *fields;
    request->size = size;
    if (size)
        memcpy(request->data, data, size);
    if (lattice__write_all(request_fd, &request, sizeof(request)))
        return true;
    lattice_free(request);
    return false;
}

static pmix_status_t report(enum kind kind, const pmix_proc_t *process, int exit_code,
                            const char *text)
{
    struct request request = { .kind = kind, .rank = process->rank, .exit_code = exit_code };
    return post(&request, text, text ? strlen(text) : 0) ? PMIX_OPERATION_SUCCEEDED
                                                         : PMIX_ERR_NOMEM;
}

static pmix_status_t on_connected(const pmix_proc_t *process, void *object, pmix_op_cbfunc_t done,
                                  void *userdata)
{
    (void)done, (void)userdata;
    request_fd = (int)(intptr_t)object;
    return report(CONNECTED, process, 0, NULL);
}

static pmix_status_t on_finalized(const pmix_proc_t *process, void *object, pmix_op_cbfunc_t done,
                                  void *userdata)
{
    (void)object, (void)done, (void)userdata;
    return report(FINALIZED, process, 0, NULL);
}

static pmix_status_t on_abort(const pmix_proc_t *process, void *object, int exit_code,
                              const char *message, pmix_proc_t *targets, size_t target_count,
                              pmix_op_cbfunc_t done, void *userdata)
{
    (void)object, (void)targets, (void)target_count, (void)done, (void)userdata;
    return report(ABORTED, process, exit_code, message);
}

static pmix_status_t on_fence(const pmix_proc_t *members, size_t member_count,
                              const pmix_info_t *info, size_t info_count, char *data, size_t size,
                              pmix_modex_cbfunc_t release, void *userdata)
{
    (void)info, (void)info_count;
    bool is_wildcard = member_count == 1 && members->rank == PMIX_RANK_WILDCARD;
    struct request request = { .kind = FENCE,
                               .member_count = is_wildcard ? 0 : member_count,
                               .release = release,
                               .release_userdata = userdata };
    if (!post(&request, data, size))
        return PMIX_ERR_NOMEM;
    free(data); /* It belongs to a host that takes the fence. */
    return PMIX_SUCCESS;
}

static pmix_status_t refuse(const pmix_proc_t *process, const char *command)
{
    report(REFUSED, process, 0, command);
    return PMIX_ERR_NOT_SUPPORTED;
}

static pmix_status_t on_spawn(const pmix_proc_t *process, const pmix_info_t *info,
                              size_t info_count, const pmix_app_t *programs, size_t program_count,
                              pmix_spawn_cbfunc_t done, void *userdata)
{
    (void)info, (void)info_count, (void)programs, (void)program_count, (void)done, (void)userdata;
    return refuse(process, "spawn");
}

static pmix_status_t on_publish(const pmix_proc_t *process, const pmix_info_t *info,
                                size_t info_count, pmix_op_cbfunc_t done, void *userdata)
{
    (void)info, (void)info_count, (void)done, (void)userdata;
    return refuse(process, "publish_name");
}

static void start_next_fence(void *userdata)
{
    struct lattice__pmix *pmix = userdata;
    const struct request *fence = LIST_FIRST(&pmix->fences, struct request, link);
    if (fence && pmix->has_gathered && !pmix->wireup->allgather.has_arrived)
        lattice__wireup_arrive(pmix->wireup, LATTICE__ALLGATHER_PMIX, fence->data, fence->size);
}

void lattice__pmix_finish_fence(struct lattice__pmix *pmix, const void *data, size_t size)
{
    lattice__task_defer(&pmix->next_fence, pmix->wireup->host.loop);
    if (!pmix->has_gathered) {
        pmix->has_gathered = true;
        return;
    }
    OWNED(lattice_free) struct request *fence = LIST_FIRST(&pmix->fences, struct request, link);
    lattice__list_remove(&fence->link);
    char *copy = lattice__memdup(data, size);
    fence->release(copy ? PMIX_SUCCESS : PMIX_ERR_NOMEM, copy, copy ? size : 0,
                   fence->release_userdata, lattice_free, copy);
}

/* libpmix keeps to itself a fence that some rank of its node never reaches. So that such a rank can
 * be named, all connections together make a first fence of their own. */
static void note_connection(struct lattice__pmix *pmix, struct lattice__wireup_rank *rank)
{
    rank->is_in_pmix = true;
    if (rank->has_used_pmix)
        return;
    rank->has_used_pmix = true;
    lattice__allgather_open(&pmix->wireup->allgather);
    if (++pmix->connected_count == pmix->wireup->rank_count)
        lattice__wireup_arrive(pmix->wireup, LATTICE__ALLGATHER_PMIX, NULL, 0);
}

static void queue_fence(struct lattice__pmix *pmix, struct request *fence)
{
    if (fence->member_count && fence->member_count != pmix->wireup->host.plan->n_rank_nodes) {
        fence->release(PMIX_ERR_NOT_SUPPORTED, NULL, 0, fence->release_userdata, NULL, NULL);
        lattice_free(fence);
        return;
    }
    lattice__list_append(&pmix->fences, &fence->link);
    start_next_fence(pmix);
}

static void handle(struct lattice__pmix *pmix, struct request *request)
{
    if (request->kind == FENCE) {
        queue_fence(pmix, request);
        return;
    }
    struct lattice__wireup_rank *rank = lattice__wireup_find_rank(pmix->wireup, request->rank);
    lattice_error error;
    if (request->kind == REFUSED) {
        lattice__pmi_refuse(request->rank, request->data, &error);
        lattice__wireup_fail(pmix->wireup, request->rank, &error);
    } else if (request->kind == ABORTED) {
        /* Open MPI's word for no message. */
        const char *message = strcmp(request->data, "N/A") == 0 ? "" : request->data;
        lattice__wireup_abort(pmix->wireup, request->rank, request->exit_code, message);
    } else if (rank && request->kind == CONNECTED) {
        note_connection(pmix, rank);
    } else if (rank) {
        rank->is_in_pmix = false;
        pmix->wireup->pmix_leaves++;
    }
    lattice_free(request);
}

static struct request *take_request(const struct lattice__pmix *pmix)
{
    struct request *request;
    return read(pmix->requests[0], &request, sizeof(request)) == sizeof(request) ? request : NULL;
}

void lattice__pmix_drain(struct lattice__pmix *pmix)
{
    for (struct request *request; (request = take_request(pmix));)
        handle(pmix, request);
}

static void on_requests(void *userdata)
{
    lattice__pmix_drain(userdata);
}

lattice_status lattice__pmix_start(struct lattice__wireup *wireup, lattice_error *error)
{
    struct lattice__pmix *pmix = wireup->pmix = lattice__calloc(1, sizeof(*pmix));
    if (!pmix)
        return lattice__fail_nomem(error);
    *pmix = (struct lattice__pmix){ .wireup = wireup,
                                    .requests = { -1, -1 },
                                    .next_fence = { start_next_fence, pmix } };
    if (pipe2(pmix->requests, O_CLOEXEC) != 0 || fcntl(pmix->requests[0], F_SETFL, O_NONBLOCK) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a pipe for libpmix");
    pmix->watch = lattice__watch_new(wireup->host.loop, pmix->requests[0], on_requests, pmix);
    if (!pmix->watch)
        return lattice__fail_nomem(error);

    pmix_server_module_t module = {
        .client_connected = on_connected,
        .client_finalized = on_finalized,
        .abort = on_abort,
        .fence_nb = on_fence,
        .publish = on_publish,
        .spawn = on_spawn,
    };
    TRY(lattice__scratch_make(&wireup->scratch, error));
    TRY(lattice__pmix_library_start(&pmix->library, wireup, &module, error));
    /* Until the ranks are registered, nobody can pass for one. */
    pmix->socket = lattice__path_join(wireup->scratch.path, "libpmix.sock");
    TRY(lattice__seal_port(pmix->library.port, pmix->socket.text, error));
    void *object = (void *)(intptr_t)pmix->requests[1]; /* NOLINT(performance-no-int-to-ptr) */
    return lattice__pmix_library_register(&pmix->library, wireup, object, error);
}

lattice_status lattice__pmix_connect(struct lattice__pmix *pmix, int *fd, lattice_error *error)
{
    *fd = lattice__unix_connect(pmix->socket.text, SOCK_STREAM);
    return *fd < 0 ? lattice__fail_errno(error, errno, "", "cannot connect to libpmix")
                   : LATTICE_OK;
}

void lattice__pmix_free(struct lattice__pmix *pmix)
{
    if (!pmix)
        return;
    for (struct request *request; (request = take_request(pmix));)
        lattice_free(request);
    LIST_FOR_EACH (fence, &pmix->fences, struct request, link)
        lattice_free(fence);
    lattice__task_cancel(&pmix->next_fence);
    lattice__watch_free(pmix->watch);
    lattice__close_at_exit(&pmix->requests[0]);
    lattice_free(pmix);
}
