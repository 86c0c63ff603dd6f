#include <arpa/inet.h>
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

/* Left to itself, mpirun sees Slurm's variables and runs any srun that it finds. Of two names for a
 * setting, these are the one that counts less, so that a user's choice wins under either. */
static void direct_mpirun(struct lattice__agent *agent)
{
    const char *rsh = lattice__text_field(beside_supervisor(agent, "lattice-rsh"));
    const char *const settings[][2] = {
        { "HYDRA_BOOTSTRAP", "rsh" },       { "HYDRA_BOOTSTRAP_EXEC", rsh },
        { "I_MPI_HYDRA_BOOTSTRAP", "rsh" }, { "I_MPI_HYDRA_BOOTSTRAP_EXEC", rsh },
        { "OMPI_MCA_plm", "^slurm" },       { "OMPI_MCA_plm_rsh_agent", rsh },
        { "PRTE_MCA_plm", "^slurm" },       { "PRTE_MCA_plm_ssh_agent", rsh },
    };
    OWNED(lattice__buffer_clear) struct lattice__buffer packed = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
        lattice__buffer_format(&packed, "%s=%s%c", settings[i][0], settings[i][1], '\0');
    struct lattice__arena *arena = &agent->service.arena;
    arena->failed |= packed.failed;
    agent->mpi_variables =
        (ProtobufCBinaryData){ packed.size,
                               lattice__arena_memdup(arena, packed.data, packed.size) };
}

lattice_status lattice__surroundings_open(struct lattice__agent *agent, lattice_error *error)
{
    agent->step_program = beside_supervisor(agent, "lattice-step");
    direct_mpirun(agent);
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

char *lattice__surroundings_path_prefix(const struct lattice__attempt *attempt)
{
    return lattice__text_field(attempt->is_slurm ? attempt->agent->slurm_directory : NULL);
}

/* In a Slurm job, mpirun finds our srun by itself. */
ProtobufCBinaryData lattice__surroundings_default_env(const struct lattice__attempt *attempt)
{
    return attempt->is_slurm ? (ProtobufCBinaryData){ 0 } : attempt->agent->mpi_variables;
}
