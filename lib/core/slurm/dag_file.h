/* Turns a workflow's file into a DagSpec. doc/workflows.md gives its keys. */
#ifndef LATTICE_CORE_SLURM_DAG_FILE_H
#define LATTICE_CORE_SLURM_DAG_FILE_H

#include <lattice/script.h>

#include "base/document.h"
#include "base/log.h"
#include "core/message/message.h"

struct lattice__dag_reader {
    struct lattice__arena *arena;        /* Holds what is read. */
    lattice_submission_options context;  /* The submitter's environment, directory and time. */
    const PB(AllocationSpec) *submitter; /* The same as a message, which fills the defaults. */
    /* Appends the script that a step names. */
    lattice_status (*load_script)(const char *path, struct lattice__buffer *text, void *userdata,
                                  lattice_error *error);
    void *userdata;
    const struct lattice__log *log; /* For warnings. */
};

lattice_status lattice__dag_read(const struct lattice__dag_reader *reader,
                                 const struct lattice__value *root, PB(DagSpec) **out,
                                 lattice_error *error);

/* step.c: all of a step, or of the defaults, but its dependencies. `*depends_on` is set to the
 * value that gives those, or to NULL. */
lattice_status lattice__step_read(const struct lattice__dag_reader *reader,
                                  const struct lattice__value *map, PB(AllocationSpec) **out,
                                  const struct lattice__value **depends_on, lattice_error *error);

/* fields.c: sets the field that the key of `value` names, by the rules of JSON. */
lattice_status lattice__value_to_field(struct lattice__arena *arena,
                                       const struct lattice__value *value, void *message,
                                       lattice_error *error);

#endif
