/* Jobs' ids, which can name an array or one of its tasks, and arrays in a table. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "cli.h"

json_t *read_job_id(const struct cli *cli, const char *text)
{
    const char *mark = strchr(text, '_');
    if (!mark)
        return checked(json_integer((json_int_t)read_number(cli, "a job id", text, INT64_MAX)));
    char *array = checked(strndup(text, (size_t)(mark - text)));
    uint64_t id = read_number(cli, "an array's id", array, INT64_MAX);
    free(array);
    return checked(json_sprintf("%" PRIu64 "_%" PRIu64, id,
                                read_number(cli, "a task's index", mark + 1, UINT32_MAX)));
}

/* A row of `status`, such as 12_[3-9%2], stands for those tasks. */
static void add_operand(const struct cli *cli, json_t *operands, const char *text)
{
    if (!strstr(text, "_[")) {
        json_array_append_new(operands, checked(json_string(text)));
        return;
    }
    char *list = checked(strdup(text)), *throttle = strchr(list, '%'), **tasks;
    if (throttle && strchr(throttle, ']'))
        memmove(throttle, strchr(throttle, ']'), strlen(strchr(throttle, ']')) + 1);
    size_t count;
    lattice_status status = lattice_hostlist_expand(list, &tasks, &count, NULL);
    free(list);
    if (status != LATTICE_OK)
        die_of_usage(cli, "\"%s\" is not a list of tasks, such as 12_[3-9,15]", text);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(operands, checked(json_string(tasks[i])));
    lattice_free(tasks);
}

json_t *read_job_ids(const struct cli *cli)
{
    json_t *operands = checked(json_array());
    for (int i = 0; i < cli->operand_count; i++)
        add_operand(cli, operands, cli->operands[i]);
    json_t *ids = split_commas(operands);
    json_decref(operands);
    if (cli->operand_count && json_array_size(ids) == 0)
        die_of_usage(cli, "the job id is empty");
    for (size_t i = 0; i < json_array_size(ids); i++)
        json_array_set_new(ids, i, read_job_id(cli, text_of(json_array_get(ids, i), "")));
    return ids;
}

json_t *request_for(const json_t *id)
{
    return checked(json_pack("{s:O}", "id", id));
}

uint64_t resolve_job_id(struct cli *cli, const char *text)
{
    json_t *id = read_job_id(cli, text);
    json_t *task = json_is_string(id) ? call(cli, "GetAllocation", request_for(id)) : NULL;
    uint64_t number = task ? number_of(task, "id") : number_of(id, "");
    json_decref(task);
    json_decref(id);
    return number;
}

bool names_array(const json_t *id, const json_t *job)
{
    return json_is_integer(id) && job && number_of(job, "array_id") == number_of(id, "");
}

json_t *request_for_tasks(const json_t *task)
{
    return checked(json_pack("{s:O}", "array_id", member(task, "array_id")));
}

json_t *format_job_id(const json_t *job)
{
    uint64_t array_id = number_of(job, "array_id");
    if (member(job, "folded"))
        return json_sprintf("%" PRIu64 "_[%s]", array_id, text_of(job, "folded"));
    return array_id ? json_sprintf("%" PRIu64 "_%" PRIu64, array_id, number_of(job, "array_index"))
                    : format_plain(member(job, "id"));
}

/* Once there is no room for more, the list ends with dots. */
static void end_run(struct fold *fold)
{
    char run[48];
    uint64_t length = fold->last - fold->first;
    bool is_pair = length == fold->step && length > 1;
    int size = snprintf(run, sizeof(run), "%" PRIu64, fold->first);
    if (length)
        size += snprintf(run + size, sizeof(run) - (size_t)size, "%c%" PRIu64, is_pair ? ',' : '-',
                         fold->last);
    if (length && fold->step > 1 && !is_pair)
        snprintf(run + size, sizeof(run) - (size_t)size, ":%" PRIu64, fold->step);

    size_t used = strlen(fold->indices), room = sizeof(fold->indices) - used;
    if (!strchr(fold->indices, '.'))
        snprintf(fold->indices + used, room, "%s%s", used ? "," : "",
                 strlen(run) + sizeof(",,...") <= room ? run : "...");
}

static void add_index(struct fold *fold, uint64_t index)
{
    if (fold->count++ == 0) {
        fold->first = index;
    } else if (fold->first == fold->last) {
        fold->step = index - fold->last;
    } else if (index - fold->last != fold->step) {
        /* Of 1,5,6 the run is 5-6. */
        bool keeps_last = fold->step > 1 && fold->last - fold->first == fold->step;
        uint64_t start = keeps_last ? fold->last : index;
        fold->last = keeps_last ? fold->first : fold->last;
        end_run(fold);
        fold->first = start;
        fold->step = index - start;
    }
    fold->last = index;
}

static void end_fold(struct fold *fold, json_t *rows)
{
    if (fold->count > 1) {
        end_run(fold);
        uint64_t most = number_of(fold->row, "spec.task_group.concurrency");
        json_object_set_new(fold->row, "folded",
                            checked(most ? json_sprintf("%s%%%" PRIu64, fold->indices, most)
                                         : json_string(fold->indices)));
    }
    if (fold->row)
        json_array_append_new(rows, fold->row);
    *fold = (struct fold){ 0 };
}

json_t *fold_tasks(struct fold *fold, json_t *jobs)
{
    json_t *rows = checked(json_array());
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        uint64_t array_id = number_of(job, "array_id");
        if (array_id != number_of(fold->row, "array_id"))
            end_fold(fold, rows);
        const char *state = text_of(job, "state");
        if (!array_id || (strcmp(state, "Pending") != 0 && strcmp(state, "Staging") != 0)) {
            json_array_append(rows, job);
            continue;
        }
        if (!fold->row)
            fold->row = json_incref(job);
        add_index(fold, number_of(job, "array_index"));
        const json_t *more = member(job, "folded_indices");
        for (size_t j = 0; j < json_array_size(more); j++)
            add_index(fold, (uint64_t)json_integer_value(json_array_get(more, j)));
    }
    if (!jobs)
        end_fold(fold, rows);
    json_decref(jobs);
    return rows;
}
