/* What the two versions of the protocol share. */
#ifndef LATTICE_CORE_PMI_MODEL_H
#define LATTICE_CORE_PMI_MODEL_H

#include <lattice/pmi.h>

#include "core/pmi/refusal.h"
#include "core/pmi/store.h"
#include "core/pmi/wire.h"

enum {
    LATTICE__PMI_REFUSED = -1, /* The `rc` of a request that failed. */
    LATTICE__PMI_THREAD_BYTES = 32,
    /* With the rest of its reply, this fits the 1024 bytes that older clients allow a line. */
    LATTICE__PMI_MAPPING_BYTES = 960,
};

struct lattice__pmi_rank {
    uint32_t number;
    lattice_pmi_rank_state state;
    bool sends_frames; /* It has chosen version 2. */

    /* A spawn of version 1 takes several lines for each of its programs. */
    bool is_in_spawn;
    uint64_t spawns_sent, spawns_total;

    /* Version 2 names the thread that each reply is for. */
    char fence_thread[LATTICE__PMI_THREAD_BYTES + 1],
        awaiting_thread[LATTICE__PMI_THREAD_BYTES + 1];
    char awaited_key[LATTICE__PMI_KEY_BYTES + 1];

    size_t input_size;
    char input[LATTICE__PMI_REQUEST_BYTES];
};

struct lattice_pmi {
    lattice_pmi_options options; /* Without its pointers to data. */
    char job_name[64];
    char mapping[LATTICE__PMI_MAPPING_BYTES];
    struct lattice__pmi_store store;
    struct lattice__pmi_rank *ranks; /* Those of this node, in order. */
    uint32_t local_count, fenced_count;
};

/* One request, while it is answered. */
struct lattice__pmi_call {
    lattice_pmi *pmi;
    struct lattice__pmi_rank *rank;
    const char *command;
    struct lattice__pmi_request request;
    lattice_error *error;
};

/* These answer the whole message in the rank's input, of `size` bytes. */
lattice_status lattice__pmi1_answer(struct lattice__pmi_call *call, size_t size);
lattice_status lattice__pmi2_answer(struct lattice__pmi_call *call, size_t size);

/* Describes what a rank of this version has to be told when its fence is over. */
void lattice__pmi1_start_release(struct lattice__pmi_reply *reply);
void lattice__pmi2_start_release(struct lattice__pmi_reply *reply,
                                 const struct lattice__pmi_rank *rank);

void lattice__pmi_send(const lattice_pmi *pmi, const struct lattice__pmi_rank *rank,
                       struct lattice__pmi_reply *reply);
lattice_status lattice__pmi_enter_fence(struct lattice__pmi_call *call);
lattice_status lattice__pmi_finalize(struct lattice__pmi_call *call);
lattice_status lattice__pmi_abort(struct lattice__pmi_call *call);
lattice_status lattice__pmi_get_key(struct lattice__pmi_call *call, const char **key);
lattice_status lattice__pmi_put(struct lattice__pmi_call *call, enum lattice__pmi_scope scope);
/* NULL for one that the job lacks. */
const char *lattice__pmi_get_attribute(const lattice_pmi *pmi, const char *key);

/* Describes malformed input. `fault` says what the rank sent. */
lattice_status lattice__pmi_reject(struct lattice__pmi_call *call, const char *fault);

/* Writes PMI_process_mapping, or nothing if it is too long. */
void lattice__pmi_describe_mapping(const uint32_t *rank_nodes, uint32_t rank_count, char *text,
                                   size_t capacity);

#endif
