/* A drain is ours if its reason starts with MARK. Slurm has no conditional update, so a node is
 * read again just before each change. */
#include <inttypes.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/site/slurm_commands.h"

#define MARK "lattice: "

/* NULL asks for all. */
static lattice_status read_nodes(struct lattice__pass *pass, const char *name,
                                 struct lattice__map *nodes, lattice_error *error)
{
    char *text;
    TRY(lattice__slurm_ask(
        pass, (const char *[]){ "scontrol", "--all", "show", "node", name, NULL }, &text, error));
    return lattice__slurm_parse_nodes(pass->arena, text, nodes, error);
}

static bool is_closed(const struct lattice__slurm_node *node)
{
    return node->is_drained || node->is_down;
}

static bool is_ours(const struct lattice__slurm_node *node)
{
    return is_closed(node) && lattice__text_starts_with(node->reason, MARK);
}

/* scontrol strips a quote from the end, and Slurm adds " : " and its own remarks. */
static const char *reason_for(struct lattice__pass *pass, const struct lattice__subject *subject)
{
    char *reason = lattice__arena_format(pass->arena, MARK "%s", subject->reason);
    for (char *quote = reason; quote && (quote = strchr(quote, '"'));)
        *quote = '\'';
    return reason ? reason : "";
}

static bool gives_reason(const struct lattice__slurm_node *node, const char *reason)
{
    if (!lattice__text_starts_with(node->reason, reason))
        return false;
    const char *rest = node->reason + strlen(reason);
    return !*rest || lattice__text_starts_with(rest, " : ");
}

static bool needs_change(struct lattice__pass *pass, const struct lattice__subject *subject,
                         const struct lattice__slurm_node *node)
{
    /* Resuming would call off a reboot that someone has asked for. */
    if (!subject->cause)
        return is_ours(node) && !node->is_rebooting;
    return !is_closed(node) ||
           (is_ours(node) && (!node->is_drained || !gives_reason(node, reason_for(pass, subject))));
}

static lattice_status change(struct lattice__pass *pass, struct lattice__subject *subject,
                             lattice_error *error)
{
    const char *words[] = {
        "scontrol",
        "update",
        lattice__arena_format(pass->arena, "NodeName=%s", subject->report.name),
        subject->cause ? "State=DRAIN" : "State=RESUME",
        subject->cause ? lattice__arena_format(pass->arena, "Reason=%s", reason_for(pass, subject))
                       : NULL,
        NULL,
    };
    TRY(lattice__slurm_tell(pass, words, error));
    if (subject->cause)
        lattice__pass_did(pass, subject, "drained it: %s", subject->reason);
    else
        lattice__pass_did(pass, subject, "resumed it");
    return LATTICE_OK;
}

static bool repairs_despite(const struct lattice__pass *pass, const char *reason)
{
    for (const char **start = pass->settings->slurm.repairs_despite; *start; start++) {
        if (lattice__text_starts_with(reason, *start))
            return true;
    }
    return false;
}

static void describe(struct lattice__pass *pass, struct lattice__subject *subject,
                     const struct lattice__slurm_node *node)
{
    subject->report.standing = is_ours(node) ? LATTICE_ACTUATOR_CLOSED
                               : is_closed(node) && subject->cause
                                   ? LATTICE_ACTUATOR_CLOSED_BY_OTHER
                                   : LATTICE_ACTUATOR_OPEN;
    if (subject->report.standing == LATTICE_ACTUATOR_CLOSED_BY_OTHER)
        lattice__pass_say(pass, subject, "Slurm has it %s for \"%s\"",
                          node->is_down ? "down" : "drained", node->reason);
    if (is_ours(node) && node->is_rebooting)
        lattice__pass_say(pass, subject, "Slurm is rebooting it");
    subject->is_ours_to_repair = subject->cause && node->is_drained && !node->is_in_use &&
                                 !node->is_rebooting &&
                                 (is_ours(node) || repairs_despite(pass, node->reason));
}

static lattice_status reconcile_node(struct lattice__pass *pass, struct lattice__subject *subject,
                                     struct lattice__map *nodes, lattice_error *error)
{
    const char *name = subject->report.name;
    if (!lattice__map_get_name(nodes, name)) {
        subject->report.standing = LATTICE_ACTUATOR_MISSING;
        lattice__pass_say(pass, subject, "Slurm has no node %s", name);
        return LATTICE_OK;
    }
    if (needs_change(pass, subject, lattice__map_get_name(nodes, name)) &&
        lattice__pass_may(pass, subject, "%s it", subject->cause ? "drain" : "resume")) {
        lattice_error cause;
        TRY(read_nodes(pass, name, nodes, error));
        if (needs_change(pass, subject, lattice__map_get_name(nodes, name))) {
            TRY(lattice__pass_tolerate(pass, subject, change(pass, subject, &cause), &cause,
                                       error));
            TRY(read_nodes(pass, name, nodes, error));
        }
    }
    describe(pass, subject, lattice__map_get_name(nodes, name));
    return LATTICE_OK;
}

/* Slurm requeues only batch jobs, and only those that allow it. */
static bool can_never_requeue(const lattice_error *refusal)
{
    return strstr(refusal->message, "Only batch jobs") ||
           strstr(refusal->message, "presently disabled");
}

static lattice_status evict(struct lattice__pass *pass, struct lattice__subject *subject,
                            const char *job, lattice_error *error)
{
    lattice_error cause;
    if (!lattice__pass_may(pass, subject, "requeue job %s", job))
        return LATTICE_OK;
    /* It would start there again. */
    if (subject->report.standing == LATTICE_ACTUATOR_OPEN)
        return LATTICE_OK;
    lattice_status status =
        lattice__slurm_tell(pass, (const char *[]){ "scontrol", "requeue", job, NULL }, &cause);
    bool cancels =
        status == LATTICE_ERR_STATE && pass->settings->slurm.cancels && can_never_requeue(&cause);
    if (cancels)
        status = lattice__slurm_tell(pass, (const char *[]){ "scancel", job, NULL }, &cause);
    if (status == LATTICE_OK)
        lattice__pass_did(pass, subject, "%s job %s", cancels ? "cancelled" : "requeued", job);
    return lattice__pass_tolerate(pass, subject, status, &cause, error);
}

/* Such as "12 RUNNING n[1-4]". A task is "12_3", since the plain id of an array's last would stand
 * for all of them. A part of a heterogeneous job is "12+1", and can only leave with the whole. */
static lattice_status count_job(struct lattice__pass *pass, const struct lattice__map *held,
                                char *line, lattice_error *error)
{
    char *job = strsep(&line, " "), *state = strsep(&line, " ");
    job[strcspn(job, "+")] = '\0';
    OWNED(lattice_free) char **names = NULL;
    size_t count;
    if (!line || !*job || job[strspn(job, "0123456789_")])
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Try squeue by hand.",
                             "squeue printed \"%s\" in place of a job", job);
    TRY(lattice_hostlist_expand(line, &names, &count, error));
    bool is_leaving = strcmp(state, "COMPLETING") == 0;
    for (size_t i = 0; i < count; i++) {
        struct lattice__subject *subject = lattice__map_get_name(held, names[i]);
        if (!subject)
            continue;
        subject->report.job_count++;
        if (subject->evicts && !is_leaving) {
            TRY(evict(pass, subject, job, error));
            is_leaving = subject->report.standing != LATTICE_ACTUATOR_OPEN;
        }
    }
    return LATTICE_OK;
}

/* A node whose jobs are suspended is shown as idle, so its state does not tell enough. */
static lattice_status empty_nodes(struct lattice__pass *pass, const struct lattice__map *held,
                                  lattice_error *error)
{
    const char *const words[] = {
        "squeue",
        "--all",
        "--local",
        "--noheader",
        "--states=RUNNING,SUSPENDED,STOPPED,CONFIGURING,COMPLETING",
        "--format=%i %T %N",
        NULL,
    };
    char *text;
    TRY(lattice__slurm_ask(pass, words, &text, error));
    for (char *line; (line = strsep(&text, "\n"));) {
        if (*line)
            TRY(count_job(pass, held, line, error));
    }
    struct lattice__subject *subject;
    for (size_t cursor = 0; (subject = lattice__map_next(held, &cursor));) {
        uint64_t count = subject->report.job_count;
        if (count)
            lattice__pass_say(pass, subject, "it has %" PRIu64 " job%s in Slurm", count,
                              count == 1 ? "" : "s");
        lattice__pass_settle(pass, subject);
    }
    return LATTICE_OK;
}

lattice_status lattice__slurm_reconcile(struct lattice__pass *pass, lattice_error *error)
{
    OWNED(lattice__map_clear) struct lattice__map nodes = { 0 }, held = { 0 };
    TRY(lattice__slurm_check_commands(pass, error));
    TRY(read_nodes(pass, NULL, &nodes, error));
    for (struct lattice__subject **each = pass->subjects, *subject; (subject = *each); each++) {
        TRY(reconcile_node(pass, subject, &nodes, error));
        if (subject->cause && subject->report.standing != LATTICE_ACTUATOR_MISSING &&
            !lattice__map_put_name(&held, subject->report.name, subject))
            return lattice__fail_nomem(error);
    }
    return held.count ? empty_nodes(pass, &held, error) : LATTICE_OK;
}
