#include "base/memory.h"
#include "service/server/checkpoints/checkpoints.h"

static lattice_status lead(struct lattice__server *server, lattice_error *error)
{
    server->checkpoints = lattice__calloc(1, sizeof(*server->checkpoints));
    return server->checkpoints ? LATTICE_OK : lattice__fail_nomem(error);
}

static void resign(struct lattice__server *server)
{
    if (!server->checkpoints)
        return;
    lattice__checkpoint_progress_clear(server);
    lattice_free(MOVE(server->checkpoints));
}

const struct lattice__server_part lattice__leader_checkpoints = {
    .lead = lead,
    .resign = resign,
    .on_hello = lattice__checkpoint_reports_on_hello,
    .on_message = lattice__checkpoint_reports_on_message,
    .add_to_view = lattice__checkpoint_progress_show,
};
