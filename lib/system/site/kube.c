/* A node that has any mark of ours has the label KEY, by which the next pass finds it. */
#include "system/site/kube.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#include "base/error.h"

#define KEY "lattice/unhealthy" /* Of the label and the taint. */
#define CORDONED "lattice/cordoned"
#define CONDITION "LatticeUnhealthy"
#define MANAGER "lattice"

enum {
    MOST_TRIES = 20
};

static bool has_text(json_t *object, const char *path, const char *text)
{
    return strcmp(lattice__kube_text(object, path), text) == 0;
}

static bool is_cordoned(json_t *node)
{
    return json_is_true(lattice__kube_get(node, "spec.unschedulable"));
}

/* Someone may have lifted our cordon and set their own, which leaves the annotation. */
static bool is_our_cordon(json_t *node)
{
    json_t *managers = lattice__kube_get(node, "metadata.managedFields");
    for (size_t i = 0; i < json_array_size(managers); i++) {
        json_t *each = json_array_get(managers, i);
        if (lattice__kube_get(each, "fieldsV1.f:spec.f:unschedulable") &&
            !has_text(each, "manager", MANAGER))
            return false;
    }
    return is_cordoned(node) && lattice__kube_get(node, "metadata.annotations." CORDONED);
}

/* The node's taints with ours as it should be, in the place that it had. NULL without memory. */
static json_t *taints_for(json_t *node, const char *value)
{
    json_t *old = lattice__kube_get(node, "spec.taints");
    OWNED(json_decref) json_t *taints = json_array();
    for (size_t i = 0; i < json_array_size(old); i++) {
        json_t *taint = json_array_get(old, i);
        if (has_text(taint, "key", KEY) && has_text(taint, "effect", "NoSchedule")) {
            if (!value || !has_text(taint, "value", value))
                continue;
            value = NULL;
        }
        if (json_array_append(taints, taint) != 0)
            return NULL;
    }
    if (value && json_array_append_new(taints, json_pack("{s:s, s:s, s:s}", "key", KEY, "value",
                                                         value, "effect", "NoSchedule")) != 0)
        return NULL;
    return MOVE(taints);
}

static bool are_same_taints(json_t *node, json_t *taints)
{
    json_t *old = lattice__kube_get(node, "spec.taints");
    return json_array_size(old) ? json_equal(old, taints) : !json_array_size(taints);
}

static lattice_status patch_node(struct lattice__kube *kube, const struct lattice__kube_call *call,
                                 json_t **node, lattice_error *error)
{
    json_t *changed;
    if (!call->body)
        return lattice__fail_nomem(error);
    TRY(lattice__kube_call(kube, call, &changed, error));
    json_decref(*node);
    *node = changed;
    return LATTICE_OK;
}

/* A patch replaces the whole list of taints, so it is bound to the version that was read. */
static lattice_status set_marks(struct lattice__kube *kube, struct lattice__subject *subject,
                                json_t **node, lattice_error *error)
{
    struct lattice__pass *pass = kube->pass;
    const char *cause = subject->cause;
    bool was_foreign = is_cordoned(*node) && !is_our_cordon(*node);
    bool is_ours = cause && !was_foreign, cordons = is_ours || was_foreign;
    bool turns = cordons != is_cordoned(*node);
    OWNED(json_decref)
    json_t *taints = taints_for(*node, pass->settings->kube.taints ? cause : NULL);
    if (!taints)
        return lattice__fail_nomem(error);
    if (!turns && are_same_taints(*node, taints) &&
        has_text(*node, "metadata.labels." KEY, cause ? cause : "") &&
        is_ours == (lattice__kube_get(*node, "metadata.annotations." CORDONED) != NULL))
        return LATTICE_OK;
    const char *verb = turns ? (cause ? "cordon" : "uncordon") : (cause ? "mark" : "unmark");
    if (!lattice__pass_may(pass, subject, "%s it", verb))
        return LATTICE_OK;

    OWNED(json_decref)
    json_t *patch = json_pack(
        "{s:{s:s, s:{s:s?}, s:{s:s?}}, s:{s:b, s:O}}", "metadata", "resourceVersion",
        lattice__kube_text(*node, "metadata.resourceVersion"), "labels", KEY, cause, "annotations",
        CORDONED, is_ours ? "true" : NULL, "spec", "unschedulable", cordons, "taints", taints);
    struct lattice__kube_call call = { lattice__arena_format(pass->arena, "%s it", verb), "PATCH",
                                       lattice__kube_node_path(kube, subject,
                                                               "?fieldManager=" MANAGER),
                                       patch, LATTICE__MERGE_PATCH };
    TRY(patch_node(kube, &call, node, error));
    lattice__pass_did(pass, subject, "%sed it%s%s", verb, cause ? ": " : "",
                      cause ? subject->reason : "");
    return LATTICE_OK;
}

/* A strategic patch merges conditions by their type, so the kubelet's stay. */
static lattice_status set_condition(struct lattice__kube *kube, struct lattice__subject *subject,
                                    json_t **node, lattice_error *error)
{
    json_t *old = lattice__kube_condition(*node, CONDITION);
    const char *status = subject->cause ? "True" : "False";
    const char *message = subject->cause ? subject->reason : "";
    char reason[16], now[32];
    snprintf(reason, sizeof(reason), "%s", subject->cause ? subject->cause : "inService");
    reason[0] = (char)toupper((unsigned char)reason[0]);
    bool stays = has_text(old, "status", status);
    if (kube->pass->settings->shown.is_dry_run || (!old && !subject->cause) ||
        (stays && has_text(old, "reason", reason) && has_text(old, "message", message)))
        return LATTICE_OK;

    strftime(now, sizeof(now), "%FT%TZ", gmtime_r(&(time_t){ time(NULL) }, &(struct tm){ 0 }));
    OWNED(json_decref)
    json_t *patch =
        json_pack("{s:{s:[{s:s, s:s, s:s, s:s, s:s, s:s*}]}}", "status", "conditions", "type",
                  CONDITION, "status", status, "reason", reason, "message", message,
                  "lastHeartbeatTime", now, "lastTransitionTime", stays ? NULL : now);
    struct lattice__kube_call call = { "set its condition", "PATCH",
                                       lattice__kube_node_path(kube, subject,
                                                               "/status?fieldManager=" MANAGER),
                                       patch, "application/strategic-merge-patch+json" };
    return patch_node(kube, &call, node, error);
}

static void describe(struct lattice__pass *pass, struct lattice__subject *subject, json_t *node)
{
    subject->report.standing = is_our_cordon(node) ? LATTICE_ACTUATOR_CLOSED
                               : is_cordoned(node) && subject->cause
                                   ? LATTICE_ACTUATOR_CLOSED_BY_OTHER
                                   : LATTICE_ACTUATOR_OPEN;
    if (subject->report.standing == LATTICE_ACTUATOR_CLOSED_BY_OTHER)
        lattice__pass_say(pass, subject, "someone else has cordoned it");
    subject->is_ours_to_repair = subject->cause && is_our_cordon(node);
}

/* The label comes first and goes last. */
static lattice_status try_node(struct lattice__kube *kube, struct lattice__subject *subject,
                               json_t **node, lattice_error *error)
{
    struct lattice__kube_call call = { "read it", NULL,
                                       lattice__kube_node_path(kube, subject, "") };
    if (!*node)
        TRY(lattice__kube_call(kube, &call, node, error));
    if (subject->cause)
        TRY(set_marks(kube, subject, node, error));
    TRY(set_condition(kube, subject, node, error));
    return subject->cause ? LATTICE_OK : set_marks(kube, subject, node, error);
}

/* `listed` may be NULL. */
static lattice_status reconcile_node(struct lattice__kube *kube, struct lattice__subject *subject,
                                     json_t *listed, lattice_error *error)
{
    OWNED(json_decref) json_t *node = json_incref(listed);
    lattice_error cause;
    lattice_status status = try_node(kube, subject, &node, &cause);
    for (int i = 1;
         i < MOST_TRIES && status == LATTICE_ERR_STATE && kube->code == LATTICE__KUBE_CONFLICT;
         i++) {
        json_decref(MOVE(node));
        status = try_node(kube, subject, &node, &cause);
    }
    if (node)
        describe(kube->pass, subject, node);
    return lattice__pass_tolerate(kube->pass, subject, status, &cause, error);
}

/* A table has only a few words of each node, where a list would have kilobytes. */
static lattice_status list_nodes(struct lattice__kube *kube, json_t *by_name, lattice_error *error)
{
    static const struct lattice__kube_call all = {
        .purpose = "list the nodes",
        .path = "/api/v1/nodes?includeObject=None&",
        .accept = "application/json;as=Table;v=v1;g=meta.k8s.io",
    }, marked = {
        .purpose = "list the nodes",
        .path = "/api/v1/nodes?labelSelector=" KEY "&",
    };
    OWNED(json_decref) json_t *rows = NULL, *nodes = NULL;
    TRY(lattice__kube_list(kube, &all, "rows", &rows, error));
    TRY(lattice__kube_list(kube, &marked, "items", &nodes, error));
    bool has_failed = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *name = json_array_get(json_object_get(json_array_get(rows, i), "cells"), 0);
        has_failed |= json_object_set(by_name, lattice__kube_text(name, ""), json_null()) != 0;
    }
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *node = json_array_get(nodes, i);
        has_failed |=
            json_object_set(by_name, lattice__kube_text(node, "metadata.name"), node) != 0;
    }
    return has_failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice__kube_reconcile(struct lattice__pass *pass, struct lattice__curl *curl,
                                       lattice_error *error)
{
    struct lattice__kube kube = { pass, curl };
    OWNED(json_decref) json_t *nodes = json_object(); /* Null for each that has no label. */
    if (!nodes)
        return lattice__fail_nomem(error);
    TRY(lattice__kube_open(&kube, error));
    TRY(list_nodes(&kube, nodes, error));
    for (struct lattice__subject **each = pass->subjects, *subject; (subject = *each); each++) {
        json_t *node = json_object_get(nodes, subject->report.name);
        if (!node) {
            subject->report.standing = LATTICE_ACTUATOR_MISSING;
            lattice__pass_say(pass, subject, "Kubernetes has no node %s", subject->report.name);
        } else if (json_is_object(node) || subject->cause) {
            TRY(reconcile_node(&kube, subject, json_is_object(node) ? node : NULL, error));
        } else {
            subject->report.standing = LATTICE_ACTUATOR_OPEN;
        }
    }
    /* Only now, so that no evicted pod moves to a node that is about to be closed. */
    for (struct lattice__subject **each = pass->subjects, *subject; (subject = *each); each++) {
        lattice_error cause;
        if (!subject->cause || subject->report.standing < LATTICE_ACTUATOR_OPEN)
            continue;
        lattice_status status = lattice__kube_empty(&kube, subject, &cause);
        if (status == LATTICE_OK && subject->reboot)
            status = lattice__kube_reboot(&kube, subject, &cause);
        TRY(lattice__pass_tolerate(pass, subject, status, &cause, error));
    }
    return LATTICE_OK;
}
