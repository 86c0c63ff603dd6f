#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

#include <lattice/compat.h>

#include "base/text.h"
#include "service/agent/agent.h"

static const char *beside_supervisor(struct lattice__agent *agent, const char *name)
{
    int size = (int)(strrchr(agent->supervisor, '/') - agent->supervisor);
    return lattice__arena_format(&agent->service.arena, "%.*s/%s", size, agent->supervisor, name);
}

static lattice_status find_slurm_commands(struct lattice__agent *agent, lattice_error *error)
{
    OWNED(lattice_free) char *directory = NULL;
    lattice_error cause;
    lattice_status status =
        lattice_compat_dup_directory(agent->config.program_dir, &directory, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK)
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING, "jobs get no srun: %s",
                     cause.message);
    agent->slurm_directory =
        lattice__arena_strdup(&agent->service.arena, lattice__text_field(directory));
    return LATTICE_OK;
}

static bool has_only_loopback(void)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return false;
    bool has_other = false;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next)
        has_other |= each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
                     (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    freeifaddrs(all);
    return !has_other;
}

lattice_status lattice__surroundings_open(struct lattice__agent *agent, lattice_error *error)
{
    agent->step_program = beside_supervisor(agent, "lattice-step");
    agent->rsh_program = beside_supervisor(agent, "lattice-rsh");
    agent->has_only_loopback = has_only_loopback();
    TRY(find_slurm_commands(agent, error));
    return agent->service.arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

void lattice__surroundings_find_address(struct lattice__agent *agent, int server_fd)
{
    char *text = agent->step_address;
    const size_t room = sizeof(agent->step_address);
    lattice__text_format(text, room, "%s",
                         agent->config.address ? agent->config.address : "127.0.0.1");
    union lattice__address own = { 0 };
    if (agent->config.address || getsockname(server_fd, &own.any, &(socklen_t){ sizeof(own) }) != 0)
        return;
    if (own.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &own.v4.sin_addr, text, room);
    if (own.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &own.v6.sin6_addr, text, room);
}

static bool is_slurm(const struct lattice__attempt *attempt)
{
    return attempt->launch && attempt->launch->slurm;
}

char *lattice__surroundings_path_prefix(const struct lattice__attempt *attempt)
{
    return lattice__text_field(is_slurm(attempt) ? attempt->agent->slurm_directory : NULL);
}

/* Left to itself, mpirun sees Slurm's variables and runs any srun that it finds. Of two names for a
 * setting, these are the one that counts less, so that a user's choice wins under either. */
static void direct_mpirun(const char *rsh, struct lattice__buffer *packed)
{
    const char *const settings[][2] = {
        { "HYDRA_BOOTSTRAP", "rsh" },       { "HYDRA_BOOTSTRAP_EXEC", rsh },
        { "I_MPI_HYDRA_BOOTSTRAP", "rsh" }, { "I_MPI_HYDRA_BOOTSTRAP_EXEC", rsh },
        { "OMPI_MCA_plm", "^slurm" },       { "OMPI_MCA_plm_rsh_agent", rsh },
        { "PRTE_MCA_plm", "^slurm" },       { "PRTE_MCA_plm_ssh_agent", rsh },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
        lattice__buffer_format(packed, "%s=%s%c", settings[i][0], settings[i][1], '\0');
}

ProtobufCBinaryData lattice__surroundings_default_env(const struct lattice__attempt *attempt,
                                                      struct lattice__buffer *packed)
{
    if (!is_slurm(attempt))
        direct_mpirun(attempt->agent->rsh_program, packed);
    /* The profile of a login shell resets PATH, and bash reads this file after it. */
    if (is_slurm(attempt) && *attempt->agent->slurm_directory)
        lattice__buffer_format(packed, "BASH_ENV=%s/bash_env.sh%c", attempt->agent->slurm_directory,
                               '\0');
    /* Between nodes that share a machine, Open MPI passes over loopback, and version 5 finds no
     * route to any other address of its own. */
    if (lattice__text_starts_with(attempt->agent->step_address, "127."))
        lattice__buffer_format(packed, "OMPI_MCA_%s%c",
                               attempt->agent->has_only_loopback ? "btl_tcp_if_include=lo"
                                                                 : "reachable=^netlink",
                               '\0');
    return (ProtobufCBinaryData){ packed->size, (uint8_t *)packed->data };
}
