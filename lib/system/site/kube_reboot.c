/* NVSentinel's janitor carries out a RebootNode. The resource's name keeps it from being made
 * twice, and an annotation on the node keeps it from being made again once it is deleted. */
#include <string.h>

#include "base/error.h"
#include "system/site/kube.h"

#define API_VERSION "janitor.dgxc.nvidia.com/v1alpha1"
#define RESOURCES "/apis/" API_VERSION "/rebootnodes"
#define ASKED "lattice/reboot"

/* The name of a resource is at most 253 bytes long, and so is that of a node. */
static const char *name_for(struct lattice__pass *pass, const struct lattice__subject *subject)
{
    const char *node = subject->report.name;
    size_t size = strnlen(node, 200);
    while (size && node[size - 1] == '.')
        size--;
    return lattice__arena_format(pass->arena, "%.*s-%s-lattice", (int)size, node, subject->reboot);
}

static lattice_status create(struct lattice__kube *kube, struct lattice__subject *subject,
                             const char *name, json_t **resource, lattice_error *error)
{
    OWNED(json_decref)
    json_t *body = json_pack("{s:s, s:s, s:{s:s}, s:{s:s, s:b}}", "apiVersion", API_VERSION, "kind",
                             "RebootNode", "metadata", "name", name, "spec", "nodeName",
                             subject->report.name, "force", false);
    if (!body)
        return lattice__fail_nomem(error);
    struct lattice__kube_call call = { "create a RebootNode", NULL, RESOURCES, body };
    lattice_status status = lattice__kube_call(kube, &call, resource, error);
    if (status == LATTICE_OK)
        lattice__pass_did(kube->pass, subject, "created RebootNode %s", name);
    if (kube->code != LATTICE__KUBE_NOT_FOUND)
        return status;
    subject->report.reboot = LATTICE_REBOOT_FAILED;
    return lattice__fail(error, LATTICE_ERR_STATE, "",
                         "Kubernetes knows no RebootNode: install the janitor, or unset `reboot`");
}

static lattice_status note_asked(struct lattice__kube *kube, struct lattice__subject *subject,
                                 lattice_error *error)
{
    OWNED(json_decref)
    json_t *patch = json_pack("{s:{s:{s:s}}}", "metadata", "annotations", ASKED, subject->reboot);
    struct lattice__kube_call call = { "annotate it", "PATCH",
                                       lattice__kube_node_path(kube, subject, ""), patch,
                                       LATTICE__MERGE_PATCH };
    return patch ? lattice__kube_call(kube, &call, NULL, error) : lattice__fail_nomem(error);
}

static void follow(struct lattice__pass *pass, struct lattice__subject *subject, json_t *resource)
{
    const char *name = lattice__kube_text(resource, "metadata.name");
    json_t *sent = lattice__kube_condition(resource, "SignalSent");
    json_t *ready = lattice__kube_condition(resource, "NodeReady");
    bool was_sent = strcmp(lattice__kube_text(sent, "status"), "True") == 0;
    if (!*lattice__kube_text(resource, "status.completionTime")) {
        subject->report.reboot = LATTICE_REBOOT_RUNNING;
        lattice__pass_say(pass, subject, "RebootNode %s waits for %s", name,
                          was_sent ? "the node" : "the janitor");
    } else if (strcmp(lattice__kube_text(ready, "status"), "True") == 0) {
        subject->report.reboot = LATTICE_REBOOT_SUCCEEDED;
        lattice__pass_say(pass, subject, "RebootNode %s has succeeded", name);
    } else {
        json_t *failed = strcmp(lattice__kube_text(ready, "status"), "False") == 0 ? ready : sent;
        const char *message = lattice__kube_text(failed, "message");
        subject->report.reboot = LATTICE_REBOOT_FAILED;
        lattice__pass_say(pass, subject, "RebootNode %s has failed%s%s", name, *message ? ": " : "",
                          message);
    }
}

lattice_status lattice__kube_reboot(struct lattice__kube *kube, struct lattice__subject *subject,
                                    lattice_error *error)
{
    struct lattice__pass *pass = kube->pass;
    OWNED(json_decref) json_t *node = NULL, *resource = NULL;
    struct lattice__kube_call call = { "read it", NULL,
                                       lattice__kube_node_path(kube, subject, "") };
    TRY(lattice__kube_call(kube, &call, &node, error));
    bool was_asked =
        strcmp(lattice__kube_text(node, "metadata.annotations." ASKED), subject->reboot) == 0;

    const char *name = name_for(pass, subject);
    if (!name)
        return lattice__fail_nomem(error);
    call.purpose = "read its RebootNode";
    call.path = lattice__arena_format(pass->arena, RESOURCES "/%s", name);
    lattice_status status = lattice__kube_call(kube, &call, &resource, error);
    if (status != LATTICE_OK && kube->code != LATTICE__KUBE_NOT_FOUND)
        return status;
    if (!resource && was_asked) {
        subject->report.reboot = LATTICE_REBOOT_FAILED;
        return lattice__fail(error, LATTICE_ERR_STATE, "", "RebootNode %s was deleted", name);
    }
    if (!resource) {
        if (!lattice__pass_may(pass, subject, "reboot it") || !subject->report.is_repairable)
            return LATTICE_OK;
        TRY(create(kube, subject, name, &resource, error));
    }
    follow(pass, subject, resource);
    return was_asked || pass->settings->shown.is_dry_run ? LATTICE_OK
                                                         : note_asked(kube, subject, error);
}
