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

lattice_status lattice__surroundings_open(struct lattice__agent *agent, lattice_error *error)
{
    agent->step_program = beside_supervisor(agent, "lattice-step");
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
