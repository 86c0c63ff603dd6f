/* Finds the jobs that a command's filters select. The server applies those that it can, and the
 * jobs come a page at a time. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "report.h"

void default_from(struct cli *cli, const char *name, const char *variable)
{
    const char *value = getenv(variable);
    if (!option(cli, name) && value && *value)
        add_option(cli, name, value);
}

json_t *list_option(const struct cli *cli, const char *name, bool adds_up)
{
    const json_t *values = json_object_get(cli->options, name);
    size_t count = json_array_size(values);
    json_t *items = count ? checked(json_array()) : NULL;
    for (size_t i = adds_up || !count ? 0 : count - 1; i < count; i++) {
        const char *text = text_of(json_array_get(values, i), "");
        for (size_t size; *(text += strspn(text, ",")); text += size) {
            size = strcspn(text, ",");
            json_array_append_new(items, checked(json_stringn(text, size)));
        }
    }
    return items;
}

bool list_has(const json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (has_text(json_array_get(list, i), "", text))
            return true;
    }
    return !list;
}

json_t *node_set(const char *hostlist)
{
    char **names;
    size_t count;
    lattice_error error;
    if (lattice_hostlist_expand(hostlist, &names, &count, &error) != LATTICE_OK)
        fail("Invalid node name: %s", error.message);
    json_t *set = checked(json_object());
    for (size_t i = 0; i < count; i++)
        json_object_set_new_nocheck(set, names[i], json_true());
    lattice_free(names);
    return set;
}

static void name_users(json_t *users)
{
    for (size_t i = 0; i < json_array_size(users); i++) {
        char *end;
        unsigned long uid = strtoul(text_of(json_array_get(users, i), ""), &end, 10);
        const struct passwd *account = *end || uid > UINT32_MAX ? NULL : getpwuid((uid_t)uid);
        if (account)
            json_string_set(json_array_get(users, i), account->pw_name);
    }
}

static void name_vclusters(struct cli *cli, json_t *names)
{
    json_auto_t *partitions = names ? list_partitions(cli) : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *found = find_partition(partitions, text_of(json_array_get(names, i), ""));
        if (found)
            json_array_set(names, i, member(found, "name"));
    }
}

struct selection read_selection(struct cli *cli, bool adds_up)
{
    check_clusters(cli);
    struct selection selection = {
        .users = list_option(cli, "users", adds_up),
        .names = list_option(cli, "names", adds_up),
        .partitions = list_option(cli, "partitions", adds_up),
        .accounts = list_option(cli, "accounts", adds_up),
        .qos = list_option(cli, "qos", adds_up),
        .reservations = list_option(cli, "reservation", adds_up),
        .nodes = option(cli, "nodelist") ? node_set(option(cli, "nodelist")) : NULL,
    };
    name_users(selection.users);
    name_vclusters(cli, selection.partitions);
    if (option(cli, "me")) {
        json_auto_t *caller = demand(cli, "GetCaller", NULL);
        json_decref(selection.users);
        selection.users = checked(json_pack("[O]", member(caller, "name")));
    }
    return selection;
}

void selection_clear(struct selection *selection)
{
    json_t *lists[] = { selection->ids,        selection->users,        selection->names,
                        selection->partitions, selection->accounts,     selection->qos,
                        selection->states,     selection->reservations, selection->nodes };
    for (size_t i = 0; i < LENGTH(lists); i++)
        json_decref(lists[i]);
}

struct search {
    struct cli *cli;
    const struct selection *selection;
    visit_fn *visit;
    void *userdata;
    const json_t *id;
    json_t *seen;     /* With several ids: the jobs that have been visited. */
    json_t *folds[2]; /* The first waiting task of this array, and the first held one. */
};

static bool is_on_nodes(const json_t *job, const json_t *nodes)
{
    const json_t *names = member(job, "nodes");
    for (size_t i = 0; nodes && i < json_array_size(names); i++) {
        if (json_object_get(nodes, text_of(json_array_get(names, i), "")))
            return true;
    }
    return !nodes;
}

static bool is_selected(const struct selection *selection, const json_t *job)
{
    uint64_t end_ms = number_of(job, "end_time_ms");
    return (!end_ms || (!selection->only_live && end_ms >= selection->since_ms)) &&
           (!selection->until_ms || number_of(job, "submit_time_ms") < selection->until_ms) &&
           list_has(selection->users, text_of(job, "user")) &&
           list_has(selection->names, text_of(job, "name")) &&
           list_has(selection->partitions, text_of(job, "vcluster")) &&
           list_has(selection->accounts, text_of(job, "account")) &&
           list_has(selection->qos, text_of(job, "spec.qos")) &&
           list_has(selection->reservations, text_of(job, "spec.reservation")) &&
           list_has(selection->states, text_of(job, "status")) &&
           is_on_nodes(job, selection->nodes);
}

static void offer(struct search *search, json_t *job)
{
    translate_job(job);
    if (!is_selected(search->selection, job))
        return;
    if (search->seen) {
        json_auto_t *key =
            json_sprintf("%s.%s", text_of(job, "label"), text_of(search->id, "step"));
        if (json_object_get(search->seen, text_of(key, "")))
            return;
        json_object_set(search->seen, text_of(key, ""), json_true());
    }
    search->visit(job, search->id, search->userdata);
}

static void end_folds(struct search *search)
{
    for (size_t i = 0; i < LENGTH(search->folds); i++) {
        json_auto_t *job = search->folds[i];
        search->folds[i] = NULL;
        if (!job)
            continue;
        json_object_set_new(
            job, "folded",
            format_indices(member(job, "indices"), number_of(job, "spec.task_group.concurrency")));
        offer(search, job);
    }
}

/* A task that has run is a job of its own, even if it waits again. */
static void take_job(struct search *search, json_t *job, bool folds)
{
    for (size_t i = 0; i < LENGTH(search->folds); i++) {
        if (search->folds[i] &&
            number_of(search->folds[i], "array_id") != number_of(job, "array_id"))
            end_folds(search);
    }
    const json_t *more = member(job, "folded_indices");
    bool is_alone = number_of(job, "attempt") && !json_array_size(more);
    bool waits = has_text(job, "state", "Pending") || has_text(job, "state", "Staging");
    if (!folds || !number_of(job, "array_id") || !waits || is_alone) {
        offer(search, job);
        return;
    }
    json_t **first = &search->folds[has_text(job, "reason", "held")];
    if (!*first) {
        *first = json_incref(job);
        json_object_set_new(job, "indices", checked(json_array()));
    }
    json_array_append(member(*first, "indices"), member(job, "array_index"));
    json_array_extend(member(*first, "indices"), (json_t *)more);
}

static void narrow(json_t *request, const char *key, const json_t *list)
{
    if (json_array_size(list) == 1)
        json_object_set(request, key, json_array_get(list, 0));
}

static json_t *states_to_list(const struct selection *selection)
{
    static const struct {
        const char *ours, *slurms[5];
        bool is_live;
    } kinds[] = {
        { "Pending", { "PENDING" }, true },
        { "Suspended", { "PENDING" }, true },
        { "Running", { "RUNNING", "COMPLETING" }, true },
        { "Completed", { "COMPLETED" } },
        { "Cancelled", { "CANCELLED" } },
        { "Failed", { "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY" } },
    };
    json_t *states = checked(json_array());
    for (size_t i = 0; i < LENGTH(kinds) && (kinds[i].is_live || !selection->only_live); i++) {
        bool is_wanted = false;
        for (size_t j = 0; j < LENGTH(kinds[i].slurms) && kinds[i].slurms[j]; j++)
            is_wanted |= list_has(selection->states, kinds[i].slurms[j]);
        if (is_wanted)
            json_array_append_new(states, json_string(kinds[i].ours));
    }
    /* An empty list would select all. */
    if (json_array_size(states) == 0)
        json_array_append_new(states, json_string("Running"));
    return states;
}

static void list_jobs(struct search *search, uint64_t array_id)
{
    const struct selection *selection = search->selection;
    bool folds = selection->folds && !member(search->id, "ranges");
    json_t *request = checked(json_pack("{s:b s:b}", "fold", folds, "steps", selection->has_steps));
    set_number(request, "array_id", array_id);
    set_number(request, "since_time_ms", selection->since_ms);
    set_number(request, "until_time_ms", selection->until_ms);
    narrow(request, "user", selection->users);
    narrow(request, "name", selection->names);
    narrow(request, "vcluster", selection->partitions);
    json_object_set_new(request, "state", states_to_list(selection));
    for (json_t *page; (page = demand_page(search->cli, "ListAllocations", request, "allocations"));
         json_decref(page)) {
        for (size_t i = 0; i < json_array_size(page); i++) {
            json_t *job = json_array_get(page, i);
            if (id_has_index(search->id, number_of(job, "array_index")))
                take_job(search, job, folds);
        }
    }
    end_folds(search);
}

static bool find_by_id(struct search *search)
{
    json_t *request = request_for_id(search->id);
    bool is_task = request && member(search->id, "ranges");
    lattice_error error;
    json_auto_t *job = ask(search->cli, "GetAllocation",
                           request ? request : request_for(member(search->id, "id")), &error);
    if (!job && error.status != LATTICE_ERR_NOT_FOUND && error.status != LATTICE_ERR_DENIED &&
        error.status != LATTICE_ERR_INVALID)
        fail("%s", error.message);
    if (job && !is_task && names_array(member(search->id, "id"), job))
        list_jobs(search, number_of(job, "array_id"));
    else if (job && (is_task || !member(search->id, "ranges")))
        offer(search, job);
    else
        return false;
    uint64_t end_ms = number_of(job, "end_time_ms");
    return !end_ms || end_ms >= search->selection->since_ms ||
           (!is_task && number_of(job, "array_id"));
}

size_t visit_jobs(struct cli *cli, const struct selection *selection, visit_fn *visit,
                  void *userdata)
{
    size_t count = json_array_size(selection->ids), found = 0;
    json_auto_t *seen = count > 1 ? checked(json_object()) : NULL;
    struct search search = { cli, selection, visit, userdata, .seen = seen };
    if (!selection->ids)
        list_jobs(&search, 0);
    for (size_t i = 0; i < count; i++) {
        search.id = json_array_get(selection->ids, i);
        found += find_by_id(&search);
    }
    return found;
}
