/* How a step ended, from what became of its ranks. */
#ifndef LATTICE_CORE_STEP_VERDICT_H
#define LATTICE_CORE_STEP_VERDICT_H

#include "core/message/message.h"

/* A StepEnd that holds its own text. Zeroed, it says that all went well. */
struct lattice__fate {
    PB(AllocationState) state;
    int exit_code, signal;
    bool has_rank, timed_out, out_of_memory;
    uint32_t rank;
    char message[512];
};

/* `status` is from wait(). `was_asked`: a signal that ended the rank came from its user. */
struct lattice__fate lattice__fate_of_rank(uint32_t rank, const char *node, int status,
                                           bool was_asked);
struct lattice__fate lattice__fate_of_failure(const char *format, ...) PRINTF_LIKE(1, 2);
/* For a rank that failed after the kernel had killed a process for lack of memory. */
void lattice__fate_blame_memory(struct lattice__fate *fate, const char *node, const char *story);
/* The step is ended by `signal`, through no fault of its own. */
struct lattice__fate lattice__fate_of_cancel(int signal, const char *why);

struct lattice__fate lattice__fate_from_end(const PB(StepEnd) *end);
/* It points into `fate`. */
PB(StepEnd) lattice__fate_to_end(const struct lattice__fate *fate);

/* For a node and those below it. Zeroed, nothing has ended. */
struct lattice__verdict {
    struct lattice__fate cause; /* Of ending the ranks early. */
    struct lattice__fate worst; /* Of the ranks' own exits. */
    uint64_t user_us, system_us, max_rss_bytes;
    bool job_is_stopping, left_processes, out_of_memory;
};

/* The first cause stands. False for a later one, and once the job is being stopped. */
bool lattice__verdict_add_cause(struct lattice__verdict *verdict,
                                const struct lattice__fate *cause);
void lattice__verdict_add_exit(struct lattice__verdict *verdict, const struct lattice__fate *exit);
void lattice__verdict_add_job_stop(struct lattice__verdict *verdict);
/* Takes in a child's summary. */
void lattice__verdict_add_summary(struct lattice__verdict *verdict, const PB(StepEnd) *summary);

struct lattice__summary {
    struct lattice__fate fate;
    PB(StepUsage) usage;
    PB(StepEnd) end; /* It points into the others. */
};
/* For a parent, which has been told any cause already; or, if `is_final`, for the record. */
void lattice__verdict_sum_up(const struct lattice__verdict *verdict, bool is_final,
                             struct lattice__summary *summary);

#endif
