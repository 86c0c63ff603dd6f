#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "system/site/kube.h"

static bool is_of_daemon_set(json_t *pod)
{
    json_t *owners = lattice__kube_get(pod, "metadata.ownerReferences");
    for (size_t i = 0; i < json_array_size(owners); i++) {
        json_t *owner = json_array_get(owners, i);
        if (json_is_true(json_object_get(owner, "controller")) &&
            strcmp(lattice__kube_text(owner, "kind"), "DaemonSet") == 0)
            return true;
    }
    return false;
}

static bool may_stay(const struct lattice__kube_settings *settings, json_t *pod)
{
    for (const char **spared = settings->spared_namespaces; *spared; spared++) {
        if (strcmp(*spared, lattice__kube_text(pod, "metadata.namespace")) == 0)
            return true;
    }
    const char *phase = lattice__kube_text(pod, "status.phase");
    return strcmp(phase, "Succeeded") == 0 || strcmp(phase, "Failed") == 0 ||
           is_of_daemon_set(pod) ||
           json_object_get(lattice__kube_get(pod, "metadata.annotations"),
                           "kubernetes.io/config.mirror");
}

/* Deleting would ignore disruption budgets. The UID spares a successor with the same name. */
static lattice_status evict(struct lattice__kube *kube, struct lattice__subject *subject,
                            json_t *pod, lattice_error *error)
{
    struct lattice__pass *pass = kube->pass;
    const char *space = lattice__kube_text(pod, "metadata.namespace");
    const char *name = lattice__kube_text(pod, "metadata.name");
    if (!lattice__pass_may(pass, subject, "evict %s/%s", space, name) ||
        subject->report.standing == LATTICE_ACTUATOR_OPEN)
        return LATTICE_OK;
    OWNED(json_decref)
    json_t *eviction =
        json_pack("{s:s, s:s, s:{s:s, s:s}, s:{s:{s:s}}}", "apiVersion", "policy/v1", "kind",
                  "Eviction", "metadata", "namespace", space, "name", name, "deleteOptions",
                  "preconditions", "uid", lattice__kube_text(pod, "metadata.uid"));
    if (!eviction)
        return lattice__fail_nomem(error);
    struct lattice__kube_call call = {
        .purpose = lattice__arena_format(pass->arena, "evict %s/%s", space, name),
        .path = lattice__arena_format(pass->arena, "/api/v1/namespaces/%s/pods/%s/eviction", space,
                                      name),
        .body = eviction,
    };
    lattice_error cause;
    lattice_status status = lattice__kube_call(kube, &call, NULL, &cause);
    if (status == LATTICE_OK)
        lattice__pass_did(pass, subject, "evicted %s/%s", space, name);
    if (kube->code == LATTICE__KUBE_NOT_FOUND || kube->code == LATTICE__KUBE_CONFLICT)
        return LATTICE_OK;
    return lattice__pass_tolerate(pass, subject, status, &cause, error);
}

lattice_status lattice__kube_empty(struct lattice__kube *kube, struct lattice__subject *subject,
                                   lattice_error *error)
{
    struct lattice__pass *pass = kube->pass;
    struct lattice__kube_call call = {
        .purpose = "list its pods",
        .path = lattice__arena_format(
            pass->arena, "/api/v1/pods?fieldSelector=spec.nodeName%%3D%s&", subject->report.name),
    };
    OWNED(json_decref) json_t *pods = NULL;
    TRY(lattice__kube_list(kube, &call, "items", &pods, error));
    uint64_t count = 0, leaving = 0;
    for (size_t i = 0; i < json_array_size(pods); i++) {
        json_t *pod = json_array_get(pods, i);
        if (may_stay(&pass->settings->kube, pod))
            continue;
        count++;
        if (lattice__kube_get(pod, "metadata.deletionTimestamp"))
            leaving++;
        else if (subject->evicts)
            TRY(evict(kube, subject, pod, error));
    }
    if (count)
        lattice__pass_say(pass, subject, "it has %" PRIu64 " pod%s%s", count, count == 1 ? "" : "s",
                          leaving == count ? ", terminating" : "");
    subject->report.job_count = count;
    lattice__pass_settle(pass, subject);
    return LATTICE_OK;
}
