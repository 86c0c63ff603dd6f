/* The spool's file `gpus` lists those that were last offered, and `gpus.about` has three lines: how
 * they were selected, their type and their watts. `gpus.failed` is there while some are amiss. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "service/agent/agent.h"
#include "service/agent/machine/machine.h"
#include "system/hardware/discovery.h"
#include "system/runtime/spool.h"

enum {
    LARGEST_FILE_BYTES = 1 << 20
};

static struct lattice__path path_of(const struct lattice__agent *agent, const char *name)
{
    return lattice__path_join(agent->config.spool_dir, name);
}

/* Ended by NULL. A file that is absent has none. */
static lattice_status read_lines(struct lattice__agent *agent, const char *name,
                                 const char ***lines, size_t *count, lattice_error *error)
{
    struct lattice__arena *arena = &agent->service.arena;
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_status status =
        lattice__file_read(path_of(agent, name).text, LARGEST_FILE_BYTES, &text, error);
    if (status != LATTICE_OK && status != LATTICE_ERR_NOT_FOUND)
        return status;
    char *rest = lattice__arena_strdup(arena, lattice__text_field(text.data));
    size_t most = 0;
    for (size_t i = 0; i < text.size; i++)
        most += text.data[i] == '\n';
    *lines = lattice__arena_calloc(arena, most + 1, sizeof(**lines));
    if (!rest || !*lines)
        return lattice__fail_nomem(error);
    for (*count = 0; strchr(rest, '\n'); ++*count)
        (*lines)[*count] = strsep(&rest, "\n");
    return LATTICE_OK;
}

/* An unchanged file is left alone, so that the agent starts on a full disk. */
static lattice_status write_text(const struct lattice__agent *agent, const char *name,
                                 const struct lattice__buffer *text, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer old = { 0 };
    struct lattice__path path = path_of(agent, name);
    if (text->failed)
        return lattice__fail_nomem(error);
    if (lattice__file_read(path.text, LARGEST_FILE_BYTES, &old, NULL) == LATTICE_OK &&
        strcmp(lattice__text_field(old.data), text->data) == 0)
        return LATTICE_OK;
    return lattice__file_replace(path.text, text->data, text->size, 0600, true, error);
}

static lattice_status remember(const struct lattice__agent *agent, const char *visible,
                               const struct lattice__gpus *gpus, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer list = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer about = { 0 };
    lattice__buffer_append_text(&list, "");
    for (size_t i = 0; i < gpus->count; i++)
        lattice__buffer_format(&list, "%s\n", gpus->uuids[i]);
    lattice__buffer_format(&about, "%s\n%s\n%" PRIu64 "\n", visible,
                           lattice__text_field(gpus->type), gpus->power_watts);
    TRY(write_text(agent, "gpus", &list, error));
    return write_text(agent, "gpus.about", &about, error);
}

/* `*is_comparable` says whether they were selected as they are now. */
static lattice_status recall(struct lattice__agent *agent, const char *visible,
                             struct lattice__gpus *gpus, bool *is_comparable, lattice_error *error)
{
    const char **about;
    size_t count;
    TRY(read_lines(agent, "gpus", &gpus->uuids, &gpus->count, error));
    TRY(read_lines(agent, "gpus.about", &about, &count, error));
    *is_comparable = count == 3 && strcmp(about[0], visible) == 0;
    if (count == 3 && lattice__text_to_number(about[2], &gpus->power_watts))
        gpus->type = about[1];
    return LATTICE_OK;
}

/* The first that the driver no longer has, or NULL. One that is left out on purpose, as in MIG
 * mode, is not missing, and neither is one that another card has replaced. MIG instances come and
 * go as the site cuts its cards up. */
static const char *find_missing(const struct lattice__gpus *earlier,
                                const struct lattice__discovery *discovery)
{
    for (size_t i = 0; discovery->offered.count < earlier->count && i < earlier->count; i++) {
        bool is_there = lattice__text_starts_with(earlier->uuids[i], "MIG-");
        for (const char **uuid = discovery->present; *uuid; uuid++)
            is_there |= strcmp(*uuid, earlier->uuids[i]) == 0;
        if (!is_there)
            return earlier->uuids[i];
    }
    return NULL;
}

/* The server knows a job's GPUs by their places in the list, so under a new list it would give one
 * of them to a second job. */
static lattice_status check_places(const struct lattice__agent *agent,
                                   const struct lattice__gpus *earlier,
                                   const struct lattice__gpus *found, lattice_error *error)
{
    bool has_moved = found->count < earlier->count;
    for (size_t i = 0; !has_moved && i < earlier->count; i++)
        has_moved = strcmp(earlier->uuids[i], found->uuids[i]) != 0;
    if (has_moved && lattice__spool_is_busy(agent->config.spool_dir))
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Offer the same GPUs until those jobs have ended.",
                             "jobs are running on the GPUs in %s, and others were found",
                             path_of(agent, "gpus").text);
    return LATTICE_OK;
}

static void note_failure(struct lattice__agent *agent)
{
    struct lattice__path mark = path_of(agent, "gpus.failed");
    agent->had_gpu_failure = access(mark.text, F_OK) == 0;
    if (!agent->gpu_failure) {
        unlink(mark.text);
        return;
    }
    lattice__log(&agent->service.log, LATTICE_LOG_ERROR, "%s", agent->gpu_failure);
    lattice_error cause;
    if (lattice__file_replace(mark.text, "", 0, 0600, true, &cause) != LATTICE_OK)
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING,
                     "that fault will have to be cleared by hand: %s", cause.message);
}

lattice_status lattice__inventory_take(struct lattice__agent *agent, lattice_error *error)
{
    struct lattice__agent_config *config = &agent->config;
    struct lattice__arena *arena = &agent->service.arena;
    const char *visible =
        config->visible_gpus ? config->visible_gpus : lattice__gpus_visible_here();
    struct lattice__gpus earlier = { 0 };
    bool is_comparable;
    TRY(recall(agent, visible, &earlier, &is_comparable, error));

    lattice_error cause;
    struct lattice__discovery discovery = { 0 };
    lattice_status status =
        lattice__discover_gpus(arena, visible, earlier.count, config->discover_timeout_ms,
                               &agent->service.log, &discovery, &cause);
    OWNED(lattice_free) struct lattice__gpu *details = discovery.offered.details;
    agent->has_hung_driver = status == LATTICE_ERR_TIMEOUT;
    if (status != LATTICE_OK && status != LATTICE_ERR_SYSTEM && !agent->has_hung_driver)
        return lattice__error_copy(error, &cause);
    struct lattice__gpus gpus = discovery.offered;
    const char *missing = !status && is_comparable ? find_missing(&earlier, &discovery) : NULL;
    if (status) {
        agent->gpu_failure =
            lattice__arena_format(arena, "%s; mend it, and restart the agent", cause.message);
    } else if (missing) {
        agent->gpu_failure = lattice__arena_format(
            arena,
            "%zu of the node's %zu GPUs were found, and %s was not; if it is gone for good, "
            "delete %s and restart the agent",
            gpus.count, earlier.count, missing, path_of(agent, "gpus").text);
    } else {
        TRY(check_places(agent, &earlier, &gpus, error));
        TRY(remember(agent, visible, &gpus, error));
    }
    if (arena->failed)
        return lattice__fail_nomem(error);
    note_failure(agent);

    const struct lattice__gpus *offered = agent->gpu_failure ? &earlier : &gpus;
    bool has_local_names =
        offered->count && lattice__text_starts_with(*offered->uuids, LATTICE__LOCAL_GPU_PREFIX);
    agent->gpu_uuids = has_local_names ? NULL : offered->uuids;
    config->gpu_count = offered->count;
    if (!config->gpu_type || !*config->gpu_type)
        config->gpu_type = offered->type;
    if (!config->power_watts)
        config->power_watts = offered->power_watts;
    return lattice__machine_describe(agent, details, agent->gpu_failure ? 0 : gpus.count, error);
}
