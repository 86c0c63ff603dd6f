/* The steps of admission for what a job asks for beside its nodes. Each refuses what is wrong or
 * contradicts itself, and fills in the defaults, so that no later reader needs to know them. They
 * accept what they have made, since a rerun is admitted again. */
#ifndef LATTICE_CORE_CONTROL_ADMIT_WORKLOAD_H
#define LATTICE_CORE_CONTROL_ADMIT_WORKLOAD_H

#include "core/control/admission.h"
#include "core/message/workload.h"

#define LATTICE__NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
    LATTICE__LONGEST_PLAIN_NAME = 63,
    LATTICE__MOST_ITEMS = 64, /* Of each list: data mounts, container mounts and ports. */
};

/* All of the steps, for a spec that has its name, tenant, resources and lifecycle. */
lattice_status lattice__admit_workload(struct lattice__admission *admission,
                                       PB(AllocationSpec) *spec, lattice_error *error);

/* admit_places.c */

struct lattice__places {
    struct lattice__arena *arena;
    /* For {user}, {tenant} and {project}. */
    const char *user;
    const PB(AllocationSpec) *spec;
    const char *targets[2 * LATTICE__MOST_ITEMS];
    size_t target_count;
};

lattice_status lattice__check_name(const char *what, const char *name, lattice_error *error);
lattice_status lattice__check_count(const char *what, size_t count, lattice_error *error);
/* These fill in the placeholders, and refuse "..". */
lattice_status lattice__settle_path(const struct lattice__places *places, const char *what,
                                    char **path, lattice_error *error);
lattice_status lattice__settle_s3_url(const struct lattice__places *places, const char *what,
                                      char **url, lattice_error *error);
lattice_status lattice__settle_target(struct lattice__places *places, bool is_in_container,
                                      char **target, lattice_error *error);

/* admit_software.c. Afterwards an image has no scheme or '#', and each of a container's mounts is
 * SOURCE:TARGET or SOURCE:TARGET:ro. */
lattice_status lattice__admit_software(struct lattice__places *places, PB(AllocationSpec) *spec,
                                       lattice_error *error);
/* admit_data.c */
lattice_status lattice__admit_data(struct lattice__admission *admission,
                                   struct lattice__places *places, PB(AllocationSpec) *spec,
                                   lattice_error *error);
/* admit_checkpoint.c */
lattice_status lattice__admit_checkpoint(struct lattice__admission *admission,
                                         const struct lattice__places *places,
                                         PB(AllocationSpec) *spec, lattice_error *error);

/* admit_service.c */

/* Leaves a reactive job's bounds in its resources, where the rules of its vCluster apply to them.
 */
lattice_status lattice__admit_service(struct lattice__admission *admission,
                                      PB(AllocationSpec) *spec, lattice_error *error);
/* Moves them to its policy. It then asks for `min_nodes`, and for no range. */
void lattice__settle_scale_bounds(struct lattice__admission *admission, PB(AllocationSpec) *spec);

#endif
