/* A job's mounts, its scratch space and where its output goes. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/control/admit_workload.h"

#define MOST_SCRATCH_BYTES (UINT64_C(1) << 50)

static bool is_in_s3(const char *source)
{
    return lattice__text_starts_with(source, "s3://");
}

/* The nodes have the site's file systems mounted, so nfs://home/ada is /home/ada. */
static lattice_status settle_source(const struct lattice__places *places, char **source,
                                    lattice_error *error)
{
    static const char what[] = "the mount's source";
    if (is_in_s3(*source))
        return lattice__settle_s3_url(places, what, source, error);
    if (lattice__text_starts_with(*source, "nfs://") ||
        lattice__text_starts_with(*source, "file://"))
        *source = strchr(*source, '/');
    if (**source != '/')
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write s3://BUCKET/PREFIX, or an absolute path.",
                             "%s cannot be \"%.80s\"", what, *source);
    return lattice__settle_path(places, what, source, error);
}

static lattice_status check_beside_uenvs(const PB(Software) *software, const char *target,
                                         lattice_error *error)
{
    if (software && ((*software->uenv && lattice__path_is_within(target, "/user-environment")) ||
                     (*software->tools_uenv && lattice__path_is_within(target, "/user-tools"))))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Choose a target such as /data.",
                             "nothing can be mounted at \"%.80s\": the job's uenv is there",
                             target);
    return LATTICE_OK;
}

static lattice_status settle_mount(struct lattice__places *places, PB(DataMount) *mount,
                                   lattice_error *error)
{
    TRY(settle_source(places, &mount->source, error));
    TRY(lattice__settle_target(places, false, &mount->target, error));
    TRY(check_beside_uenvs(places->spec->environment, mount->target, error));
    if (!mount->access)
        mount->access = PB_ENUM(ACCESS, READ_ONLY);
    bool is_staged = is_in_s3(mount->source) || mount->tier_hint == PB_ENUM(TIER, HOT);
    if (is_staged && mount->access == PB_ENUM(ACCESS, READ_WRITE))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Mount it read-only. Write to a path that is not hot, or to "
                             "LATTICE_OUTPUT_DIR with --data-output.",
                             "\"%.80s\" is staged as a copy, so what the job wrote would be lost",
                             mount->source);
    return LATTICE_OK;
}

lattice_status lattice__admit_data(struct lattice__admission *admission,
                                   struct lattice__places *places, PB(AllocationSpec) *spec,
                                   lattice_error *error)
{
    PB(DataNeeds) *data = spec->data;
    if (!data)
        return LATTICE_OK;
    TRY(lattice__check_count("data mounts", data->n_mounts, error));
    for (size_t i = 0; i < data->n_mounts; i++)
        TRY(settle_mount(places, data->mounts[i], error));
    if (*data->output)
        TRY(lattice__settle_s3_url(places, "the data output", &data->output, error));
    if (*data->output && spec->task_group && !strstr(data->output, "{allocation_id}"))
        lattice__admission_warn(admission,
                                "the array's tasks all write to %.80s: add "
                                "{allocation_id} to keep their files apart",
                                data->output);
    return lattice__check_most("the scratch space in bytes", data->scratch_per_node_bytes,
                               MOST_SCRATCH_BYTES, error);
}
