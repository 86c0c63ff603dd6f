/* What tells a rank's MPI where to turn. */
#include <string.h>

#include "base/text.h"
#include "service/wireup/parts.h"

/* Open MPI 4 would else take itself for a singleton, or insist on Slurm's own PMI. */
#define OPEN_MPI_SCHIZO "^orte,slurm"
#define BACKING_DIRECTORY "OMPI_MCA_btl_vader_backing_directory"

/* What a step, or another launcher, may have left in the environment. */
static const char *const pmi_names[] = { "PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_JOBID",
                                         "PMI_SPAWNED" };
static const char *const pmix_names[] = { "PMIX_NAMESPACE",  "PMIX_RANK",
                                          "PMIX_HOSTNAME",   "PMIX_SECURITY_MODE",
                                          "PMIX_GDS_MODULE", "PMIX_BFROP_BUFFER_TYPE" };
static const char *const uri_names[] = { "PMIX_SERVER_URI41", "PMIX_SERVER_URI4",
                                         "PMIX_SERVER_URI3", "PMIX_SERVER_URI21",
                                         "PMIX_SERVER_URI2" };
static const char *const foreign_names[] = {
    "PMI_PORT",
    "PMI_ID",
    "PMIX_ID",
    "PMIX_VERSION",
    "PMIX_SERVER_URI",
    "PMIX_SERVER_URI2USOCK",
    "PMIX_SERVER_TMPDIR",
    "PMIX_SYSTEM_TMPDIR",
    "PMIX_PTL_MODULE",
    "PMIX_DSTORE_ESH_BASE_PATH",
    "PMIX_DSTORE_21_BASE_PATH",
};

#define SET(env, ...) (lattice__buffer_format(env, __VA_ARGS__), lattice__buffer_append(env, "", 1))

/* Empty if the ranks would not inherit it. */
static const char *get_inherited(const struct lattice__wireup *wireup, const char *name)
{
    const ProtobufCBinaryData *env = &wireup->host.plan->spec->inherited_env;
    const char *found = "";
    size_t length = strlen(name);
    for (size_t offset = 0; offset < env->len;) {
        const char *entry = (const char *)env->data + offset;
        offset += strnlen(entry, env->len - offset) + 1;
        if (offset <= env->len && strncmp(entry, name, length) == 0 && entry[length] == '=')
            found = entry + length + 1;
    }
    return found;
}

static void unset(struct lattice__buffer *env, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        SET(env, "%s", names[i]);
}

bool lattice__wireup_is_on_loopback(const struct lattice__wireup *wireup)
{
    const char *address = wireup->host.plan->nodes[wireup->host.node]->address;
    return lattice__text_starts_with(address, "127.") || strcmp(address, "::1") == 0 ||
           strcmp(address, "localhost") == 0;
}

static void add_pmi(const struct lattice__wireup *wireup, uint32_t rank, int child_fd,
                    struct lattice__buffer *env)
{
    SET(env, "PMI_FD=%d", child_fd);
    SET(env, "PMI_RANK=%u", rank);
    SET(env, "PMI_SIZE=%zu", wireup->host.plan->n_rank_nodes);
    SET(env, "PMI_JOBID=%s", wireup->job_name);
    SET(env, "PMI_SPAWNED=0");
}

/* What PMIx_server_setup_fork would give, had libpmix been loaded. */
static void add_pmix(const struct lattice__wireup *wireup, uint32_t rank,
                     struct lattice__buffer *env)
{
    SET(env, "PMIX_NAMESPACE=%s", wireup->job_name);
    SET(env, "PMIX_RANK=%u", rank);
    SET(env, "PMIX_HOSTNAME=%s", wireup->host.plan->nodes[wireup->host.node]->name);
    SET(env, "PMIX_SECURITY_MODE=native");
    SET(env, "PMIX_GDS_MODULE=hash");
    SET(env, "PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC");
    for (size_t i = 0; i < ARRAY_LENGTH(uri_names); i++)
        SET(env, "%s=" LATTICE__PMIX_SERVER_NAME ".%u;tcp4://127.0.0.1:%u", uri_names[i],
            wireup->host.node, lattice__pmix_port_get_number(wireup->port));
}

/* These yield to the user's own values. */
static void add_mpi_settings(const struct lattice__wireup *wireup, struct lattice__buffer *env)
{
    /* MPICH 5 refuses to choose between two offers. */
    const char *version = get_inherited(wireup, "MPIR_CVAR_PMI_VERSION");
    bool offers_both = wireup->pmi && wireup->port;
    if (offers_both && !*version)
        SET(env, "MPIR_CVAR_PMI_VERSION=1");
    else if (!offers_both && strcmp(version, "1") == 0)
        SET(env, "MPIR_CVAR_PMI_VERSION");

    const char *schizo = get_inherited(wireup, "OMPI_MCA_schizo");
    if (wireup->port && !*schizo)
        SET(env, "OMPI_MCA_schizo=" OPEN_MPI_SCHIZO);
    else if (!wireup->port && strcmp(schizo, OPEN_MPI_SCHIZO) == 0)
        SET(env, "OMPI_MCA_schizo");

    /* Open MPI 4 names shared memory after the host, where several nodes would collide. */
    const char *directory = get_inherited(wireup, BACKING_DIRECTORY);
    bool is_stale = lattice__scratch_is_path(directory);
    if (wireup->shares_host && (!*directory || is_stale))
        SET(env, BACKING_DIRECTORY "=%s", wireup->scratch.path);
    else if (is_stale)
        SET(env, BACKING_DIRECTORY);

    /* Open MPI leaves loopback out, though it may be all that joins these nodes. */
    if (wireup->port && lattice__wireup_is_on_loopback(wireup) &&
        !*get_inherited(wireup, "OMPI_MCA_btl_tcp_if_include") &&
        !*get_inherited(wireup, "OMPI_MCA_btl_tcp_if_exclude"))
        SET(env, "OMPI_MCA_btl_tcp_if_include=lo");
}

void lattice__wireup_add_variables(const struct lattice__wireup *wireup, uint32_t rank,
                                   int child_fd, struct lattice__buffer *env)
{
    unset(env, foreign_names, ARRAY_LENGTH(foreign_names));
    if (wireup->pmi)
        add_pmi(wireup, rank, child_fd, env);
    else
        unset(env, pmi_names, ARRAY_LENGTH(pmi_names));
    if (wireup->port) {
        add_pmix(wireup, rank, env);
    } else {
        unset(env, pmix_names, ARRAY_LENGTH(pmix_names));
        unset(env, uri_names, ARRAY_LENGTH(uri_names));
    }
    add_mpi_settings(wireup, env);
}
