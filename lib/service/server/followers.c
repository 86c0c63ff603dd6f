#include "service/server/server.h"

lattice_status lattice__follower_add(struct lattice__server *server,
                                     struct lattice__follower *follower, lattice_error *error)
{
    struct lattice__list *list = lattice__map_get(&server->followers, follower->job_id);
    if (!list) {
        list = lattice__calloc(1, sizeof(*list));
        if (!list || !lattice__map_put(&server->followers, follower->job_id, list)) {
            lattice_free(list);
            return lattice__fail_nomem(error);
        }
    }
    lattice__list_append(list, &follower->link);
    return LATTICE_OK;
}

void lattice__follower_remove(struct lattice__server *server, struct lattice__follower *follower)
{
    if (!lattice__list_is_linked(&follower->link))
        return;
    lattice__list_remove(&follower->link);
    if (lattice__list_is_empty(lattice__map_get(&server->followers, follower->job_id)))
        lattice_free(lattice__map_remove(&server->followers, follower->job_id));
}

void lattice__followers_notify(struct lattice__server *server, uint64_t job_id, bool is_about_step)
{
    /* The list is freed with its last follower, after which the walk no longer looks at it. */
    const struct lattice__list *list = lattice__map_get(&server->followers, job_id);
    LIST_FOR_EACH (follower, list, struct lattice__follower, link) {
        if (!is_about_step || follower->follows_steps)
            follower->on_change(follower);
    }
}
