/* Turns the contents of files into what a replay needs. */
#ifndef LATTICE_REPLAY_READER_H
#define LATTICE_REPLAY_READER_H

#include "base/buffer.h"
#include "base/document.h"
#include "core/replay/trace.h"

/* Readers may write into the text. */
struct lattice__source {
    const char *name;
    struct lattice__buffer text;
};

lattice_status lattice__trace_parse(struct lattice__source *source,
                                    const lattice_trace_options *given, lattice_trace **out,
                                    lattice_error *error);
lattice_status lattice__inventory_parse(lattice_trace *trace, const struct lattice__source *source,
                                        lattice_error *error);
lattice_status lattice__faults_parse(lattice_trace *trace, const struct lattice__source *source,
                                     lattice_error *error);
lattice_status lattice__assumptions_parse(lattice_trace *trace,
                                          const struct lattice__source *source,
                                          lattice_error *error);
lattice_status lattice__health_policies_parse(lattice_trace *trace,
                                              const struct lattice__source *source,
                                              lattice_error *error);
lattice_status lattice__weights_parse(const struct lattice__source *source,
                                      lattice_replay_weights **weights, size_t *count,
                                      lattice_error *error);
lattice_status lattice__summary_parse(const struct lattice__source *source, lattice_replay **out,
                                      lattice_error *error);

/* Refuses a document that is empty. */
lattice_status lattice__source_read_document(const struct lattice__source *source,
                                             struct lattice__arena *arena,
                                             const struct lattice__value **root,
                                             lattice_error *error);
/* A host list, or a list of them. The names end with NULL; release them with lattice_free. */
lattice_status lattice__value_to_node_names(const struct lattice__value *value, char ***names,
                                            lattice_error *error);
/* Those that `map` leaves out are its profile's. */
lattice_status lattice__weights_read(const struct lattice__value *map,
                                     lattice_cost_weights *weights, lattice_error *error);

/* The rows of a trace, for the reader of its format. */
struct lattice__rows {
    lattice_trace *trace;
    const char *file_name;
    char *next, *end;
    size_t line;
};

/* The next line that is not blank, without the blanks around it; NULL after the last. It rejects
 * a line that is not text. */
char *lattice__rows_next(struct lattice__rows *rows);
/* Counts this row as malformed, and notes why if it is the first. */
void lattice__rows_reject(struct lattice__rows *rows, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds this row's job, or counts why not. Fails only with NOMEM. */
lattice_status lattice__rows_add_job(struct lattice__rows *rows, const lattice_trace_job *job,
                                     lattice_error *error);

lattice_status lattice__swf_read(struct lattice__rows *rows, uint64_t processors_per_node,
                                 lattice_error *error);
lattice_status lattice__sacct_read(struct lattice__rows *rows, lattice_error *error);
lattice_status lattice__event_log_read(struct lattice__rows *rows, lattice_error *error);

#endif
