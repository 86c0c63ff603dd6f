#include "service/wireup/pmix_library.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/os/library.h"

/* Text is borrowed, since libpmix copies it. */
static pmix_info_t make_info(const char *key, pmix_value_t value)
{
    pmix_info_t info = { .value = value };
    snprintf(info.key, sizeof(info.key), "%s", key);
    return info;
}

#define INFO(key, type, ...) make_info(key, (pmix_value_t){ type, { __VA_ARGS__ } })
#define TEXT_INFO(key, text) INFO(key, PMIX_STRING, .string = (char *)(text))
#define NUMBER_INFO(key, number) INFO(key, PMIX_UINT32, .uint32 = (number))
#define RANK_INFO(key, number) INFO(key, PMIX_PROC_RANK, .rank = (number))
#define TRUE_INFO(key) INFO(key, PMIX_BOOL, .flag = true)

#define SYMBOL(name) { #name, offsetof(struct lattice__pmix_library, name) },
static const struct lattice__symbol symbols[] = { LATTICE__PMIX_FUNCTIONS(SYMBOL) };
static const struct lattice__library libpmix = {
    "libpmix.so.2",
    symbols,
    ARRAY_LENGTH(symbols),
    .failure = "a rank needs PMIx, and libpmix cannot be loaded",
    .hint = "Install libpmix on every node.",
    .is_global = true,
};

/* libpmix takes these only from the environment. They keep it from looking for munge, from sharing
 * files with clients of other releases, and from probing displays and GPUs. */
static const char *const settings[][2] = {
    { "PMIX_MCA_psec", "native" },
    { "PMIX_MCA_gds", "hash" },
    { "HWLOC_PLUGINS_PATH", "" },
    { "EVENT_NOEPOLL", "1" }, /* epoll would not notice that its listener is replaced. */
};

#ifdef __SANITIZE_ADDRESS__
const char *__lsan_default_options(void);
const char *__lsan_default_suppressions(void);

/* libpmix leaks a little in starting, and in each fence. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix.so\n";
}

const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}
#endif

static lattice_status check(const struct lattice__pmix_library *library, pmix_status_t status,
                            const char *task, lattice_error *error)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "libpmix could not %s: %s", task,
                         library->PMIx_Error_string(status));
}

static pmix_status_t initialize(const struct lattice__pmix_library *library,
                                const struct lattice__wireup *wireup, pmix_server_module_t *module)
{
    pmix_info_t info[] = {
        TEXT_INFO(PMIX_SERVER_NSPACE, LATTICE__PMIX_SERVER_NAME),
        RANK_INFO(PMIX_SERVER_RANK, wireup->host.node),
        TEXT_INFO(PMIX_HOSTNAME, wireup->host.plan->nodes[wireup->host.node]->name),
        TRUE_INFO(PMIX_HOSTNAME_KEEP_FQDN),
        TEXT_INFO(PMIX_SERVER_TMPDIR, wireup->scratch.path),
        TEXT_INFO(PMIX_SYSTEM_TMPDIR, wireup->scratch.path),
        TRUE_INFO(PMIX_TCP_DISABLE_IPV6),
    };
    bool is_ours[ARRAY_LENGTH(settings)];
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
        is_ours[i] = !getenv(settings[i][0]) && setenv(settings[i][0], settings[i][1], 0) == 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    pmix_status_t status = library->PMIx_server_init(module, info, ARRAY_LENGTH(info));

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++) {
        if (is_ours[i])
            unsetenv(settings[i][0]);
    }
    return status;
}

static pmix_proc_t name_rank(const struct lattice__wireup *wireup, uint32_t rank)
{
    pmix_proc_t process = { .rank = rank };
    snprintf(process.nspace, sizeof(process.nspace), "%s", wireup->job_name);
    return process;
}

/* It tells its port only in the variables that it makes for a client. */
static lattice_status find_port(struct lattice__pmix_library *library,
                                const struct lattice__wireup *wireup, lattice_error *error)
{
    const char *address = "tcp4://127.0.0.1:";
    pmix_proc_t process = name_rank(wireup, wireup->ranks[0].number);
    char **env = NULL;
    pmix_status_t status = library->PMIx_server_setup_fork(&process, &env);
    for (char **entry = env; entry && *entry; entry++) {
        const char *found = strstr(*entry, address);
        uint64_t port;
        if (found && lattice__text_to_number(found + strlen(address), &port))
            library->port = (uint16_t)port;
        free(*entry);
    }
    free(env);
    TRY(check(library, status, "prepare a rank", error));
    if (library->port == 0)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "libpmix does not listen on 127.0.0.1");
    return LATTICE_OK;
}

lattice_status lattice__pmix_library_start(struct lattice__pmix_library *library,
                                           const struct lattice__wireup *wireup,
                                           pmix_server_module_t *module, lattice_error *error)
{
    TRY(lattice__library_load(&libpmix, library, error));
    TRY(check(library, initialize(library, wireup, module), "start", error));
    return find_port(library, wireup, error);
}

/* As in "n1,n2" and "0,2;1,3". */
static bool describe_layout(const PB(StepPlan) *plan, struct lattice__buffer *nodes,
                            struct lattice__buffer *ranks)
{
    OWNED(lattice_free)
    struct lattice__buffer *lists = lattice__calloc(plan->n_nodes, sizeof(*lists));
    if (!lists)
        return false;
    for (size_t rank = 0; rank < plan->n_rank_nodes; rank++) {
        struct lattice__buffer *list = &lists[plan->rank_nodes[rank]];
        lattice__buffer_format(list, "%s%zu", list->size ? "," : "", rank);
    }
    for (size_t node = 0; node < plan->n_nodes; node++) {
        lattice__buffer_format(nodes, "%s%s", node ? "," : "", plan->nodes[node]->name);
        lattice__buffer_append_text(ranks, node ? ";" : "");
        lattice__buffer_append(ranks, lists[node].data, lists[node].size);
        ranks->failed |= lists[node].failed;
        lattice__buffer_clear(&lists[node]);
    }
    return !nodes->failed && !ranks->failed;
}

lattice_status lattice__pmix_library_register(struct lattice__pmix_library *library,
                                              const struct lattice__wireup *wireup, void *object,
                                              lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer nodes = { 0 }, ranks = { 0 };
    if (!describe_layout(wireup->host.plan, &nodes, &ranks))
        return lattice__fail_nomem(error);
    uint32_t size = (uint32_t)wireup->host.plan->n_rank_nodes;
    pmix_info_t info[] = {
        TEXT_INFO(PMIX_JOBID, wireup->job_name),
        NUMBER_INFO(PMIX_JOB_SIZE, size),
        NUMBER_INFO(PMIX_UNIV_SIZE, size),
        NUMBER_INFO(PMIX_MAX_PROCS, size),
        NUMBER_INFO(PMIX_JOB_NUM_APPS, 1),
        NUMBER_INFO(PMIX_APPNUM, 0),
        TEXT_INFO(PMIX_NODE_MAP, nodes.data),
        TEXT_INFO(PMIX_PROC_MAP, ranks.data),
        TEXT_INFO(PMIX_TMPDIR, wireup->scratch.path),
        TEXT_INFO(PMIX_NSDIR, wireup->scratch.path),
        TRUE_INFO(PMIX_TDIR_RMCLEAN),
    };
    /* Without a callback, each call waits until it is done. */
    pmix_proc_t process = name_rank(wireup, 0);
    TRY(check(library,
              library->PMIx_server_register_nspace(process.nspace, (int)wireup->rank_count, info,
                                                   ARRAY_LENGTH(info), NULL, NULL),
              "take the step's layout", error));
    for (uint32_t i = 0; i < wireup->rank_count; i++) {
        process.rank = wireup->ranks[i].number;
        TRY(check(library,
                  library->PMIx_server_register_client(&process, geteuid(), getegid(), object, NULL,
                                                       NULL),
                  "register a rank", error));
    }
    return LATTICE_OK;
}
