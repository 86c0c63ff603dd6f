/* What the commands that list jobs and nodes share. A row is a JSON object from the API, with
 * members added that say the same in Slurm's terms. */
#ifndef LATTICE_SLURM_REPORT_H
#define LATTICE_SLURM_REPORT_H

#include "slurm.h"

/* A duration without end. */
#define FOREVER INT64_MAX

enum {
    MIN_JOB_AGE_SECONDS = 300 /* For how long a job that has ended stays in the queue. */
};

/* Returns a new JSON string. `value` is NULL if the row lacks it. */
typedef json_t *show_fn(const json_t *value);

struct field {
    const char *title; /* NULL ends a list. */
    const char *path;  /* What is shown and sorted by; "" for the row, NULL if Lattice has none. */
    show_fn *show;     /* NULL selects format_plain. */
    const char *names; /* For --Format, with a blank between them. */
    char letter;       /* For --format and --sort. */
    int width;         /* For sacct: to the right, or to the left if it is negative. */
};

/* show.c */

show_fn show_or_null, show_or_na, show_any, show_flag, show_yes_no, show_group, show_memory,
    show_number, show_features, show_constraint, show_dependencies;
/* Seconds as [[DAYS-]HH:]MM:SS, and with the hours always there. */
show_fn show_clock, show_long_clock;
/* Milliseconds since the epoch; 0 and FOREVER give "N/A", or "Unknown". */
show_fn show_date, show_date_or_unknown;
/* "2G", or "1.50G". */
json_t *format_amount(double amount, char unit);
json_t *show_field(const struct field *field, const json_t *row);
/* Takes `value`. */
json_t *show_taken(show_fn *show, json_t *value);
/* "cpu=8,mem=2G,node=1,gres/gpu=4" for the members cpu, mem, node and gpu that are not 0. */
show_fn show_tres;
void set_number(json_t *row, const char *key, uint64_t number);
void add_number(json_t *row, const char *key, uint64_t amount);
void set_text(json_t *row, const char *key, const char *text);
bool has_text(const json_t *row, const char *path, const char *text);

/* layout.c */

struct cell {
    const struct field *field; /* NULL: there is only the suffix. */
    int width;                 /* 0: as wide as its text. */
    bool is_right, marks_cut;
    const char *suffix;
    int suffix_size;
};

enum {
    MOST_CELLS = 256,
    MOST_SORT_KEYS = 16,
    WIDEST_CELL = 65536,
};

/* Start with zeros. It borrows the formats that it has read. */
struct report {
    struct cell cells[MOST_CELLS];
    size_t cell_count;
    struct {
        const struct field *field;
        bool descends;
    } keys[MOST_SORT_KEYS];
    size_t key_count;
    json_t *lines; /* Of each row only its text and keys, since a queue can be long. */
};

void add_cell(struct report *report, struct cell cell);
bool has_title(const struct report *report, const char *title);
/* --Format if it was given, or else --format, or else `usual`. `kind` is for messages. */
void read_layout(struct report *report, const struct cli *cli, const struct field *fields,
                 const char *usual, const char *kind);
void read_sort(struct report *report, const struct field *fields, const char *text);
/* Prints the titles for a NULL `row`. */
void print_row(FILE *stream, const struct report *report, const json_t *row);
void add_line(struct report *report, const json_t *row);
/* With its titles unless --noheader, and the date for --long. It is then empty again. */
void print_report(struct cli *cli, struct report *report);
/* Waits for the next round of --iterate, or returns false. */
bool goes_again(const struct cli *cli);

/* jobs.c */

/* Adds what the commands show of a job. */
void translate_job(json_t *job);
/* A row for the script of such a job, and for each step. Each has the job as its `job`. */
json_t *steps_of(json_t *job);
/* Those that run; if `id` names a step, only that one. */
json_t *running_steps_of(json_t *job, const json_t *id);
/* "PENDING" for "pd" or "pending"; NULL if Slurm has no such state. */
const char *state_named(const char *text);
show_fn show_state_code, show_exit_code, show_requeue, show_restarts, show_oversubscribe, show_gpus,
    show_command, show_stdin, show_stderr;

/* ids.c */

/* 12, 12_3, 12_* or 12_[1-9:2,15], and then perhaps .0 or .batch, with commas between. Gives
 * objects with `text`, `id`, and perhaps `ranges` and `step`, or NULL for text that is not that. */
json_t *read_id_list(const char *text);
/* For one task or a whole array or job, and NULL for several tasks. */
json_t *request_for_id(const json_t *id);
bool id_has_index(const json_t *id, uint64_t index);
/* As Slurm writes the indices of an array's waiting tasks. */
json_t *format_indices(const json_t *indices, uint64_t throttle);

/* selection.c */

/* NULL selects all. The lists hold text. */
struct selection {
    json_t *ids; /* From read_id_list(). */
    json_t *users, *names, *partitions, *accounts, *qos, *reservations, *states;
    json_t *nodes; /* An object with their names as keys. */
    bool folds;    /* One row stands for an array's waiting tasks. */
    bool has_steps;
    bool only_live;
    uint64_t since_ms, until_ms; /* As in ListAllocations. */
};

/* Gives an option the value of a variable, unless it was given. */
void default_from(struct cli *cli, const char *name, const char *variable);
/* The option's items, or NULL. If `adds_up`, those of every use, and otherwise of the last. */
json_t *list_option(const struct cli *cli, const char *name, bool adds_up);
/* A NULL list has everything. */
bool list_has(const json_t *list, const char *text);
/* The names of a host list as the keys of an object. */
json_t *node_set(const char *hostlist);
/* From --me, --users, --names, --partitions, --accounts, --qos, --reservation, --nodelist. */
struct selection read_selection(struct cli *cli, bool adds_up);
void selection_clear(struct selection *selection);
/* `id` is the one of the selection's that led to the job, or NULL. */
typedef void visit_fn(json_t *job, const json_t *id, void *userdata);
/* Visits each job once, translated. Returns how many of the ids name a job at all. */
size_t visit_jobs(struct cli *cli, const struct selection *selection, visit_fn *visit,
                  void *userdata);

/* site.c */

json_t *cluster_name(struct cli *cli);
/* Exits unless --clusters, if given, names this one. */
void check_clusters(struct cli *cli);
json_t *list_partitions(struct cli *cli);
/* The vCluster that `sbatch --partition` would use, or NULL. */
const json_t *find_partition(const json_t *partitions, const char *name);
/* Translated, and in the order of their names. */
json_t *list_nodes(struct cli *cli);
bool node_serves(const json_t *node, const json_t *partition);

/* A node's `condition`, which orders nodes as Slurm's number does. */
enum {
    NODE_DOWN = 1,
    NODE_IDLE = 2,
    NODE_ALLOCATED = 3,
    NODE_MIXED = 5,
    NODE_BASE = 15,
    NODE_DRAIN = 16,
    NODE_SILENT = 32,
    NODE_REBOOTING = 64,
    NODE_FAILED = 128,
};
show_fn show_condition, show_short_condition, show_whole_condition, show_gres, show_megabytes,
    show_sharing, show_preemption;

/* period.c: in milliseconds since the epoch. Exits for text that is no time. */
uint64_t read_past_time(const char *text);

/* scontrol.c */

/* Writes a line to stderr, and returns EXIT_FAILURE. */
int refuse(const char *format, ...) PRINTF_LIKE(1, 2);
/* Whether `word` is `keyword`, or its first `least` letters or more, in either case. */
bool abbreviates(const char *word, const char *keyword, size_t least);
/* The value of "KEY=value" if KEY so abbreviates `keyword`, and otherwise NULL. */
const char *value_of(const char *word, const char *keyword, size_t least);

/* scontrol_hosts.c: `hostlist` may be NULL. */
int show_hostnames(struct cli *cli, const char *hostlist);
int show_hostlist(struct cli *cli, const char *hostlist);
int show_sorted_hostlist(struct cli *cli, const char *hostlist);

/* scontrol_show.c: `name` may be NULL. */
int show_entity(struct cli *cli, const char *entity, const char *name);
int show_ping(struct cli *cli);

#endif
