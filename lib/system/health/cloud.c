/* A cloud provider's notice of maintenance: a warning at first, and fatal once it is near. */
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/health/faults.h"
#include "system/health/notices.h"
#include "system/health/span.h"

enum {
    USUAL_LEAD_MS = 60 * 60 * 1000,
    USUAL_LIMIT_MS = 20 * 1000,
};

struct cloud {
    struct lattice__faults faults;
    const struct lattice__provider *provider; /* NULL if there is none. */
    struct lattice__inquiry inquiry;
    uint64_t lead_ms;
    bool has_notice;
    struct lattice__cloud_notice notice;
};

static lattice_status read_provider(struct cloud *cloud, const struct lattice__value *settings,
                                    lattice_error *error)
{
    const struct lattice__value *provider = lattice__value_get(settings, "provider");
    const struct lattice__value *endpoint = lattice__value_get(settings, "endpoint");
    const char *names[LATTICE__PROVIDER_COUNT + 1] = { NULL }, **url = &cloud->inquiry.endpoint;
    size_t index = 0;
    for (size_t i = 0; i < LATTICE__PROVIDER_COUNT; i++)
        names[i] = lattice__providers[i].name;
    if (!provider)
        return lattice__value_fail(settings, error, "Add provider: aws, gcp or oci.",
                                   "it names no provider");
    TRY(lattice__value_to_choice(provider, names, &index, error));
    cloud->provider = &lattice__providers[index];
    *url = cloud->provider->usual_endpoint;
    TRY(lattice__value_to_text(endpoint, url, error));
    if (!lattice__text_starts_with(*url, "http://") && !lattice__text_starts_with(*url, "https://"))
        return lattice__value_fail(endpoint, error, "Start it with http://.", "\"%s\" is not a URL",
                                   *url);
    return LATTICE_OK;
}

static lattice_status open_cloud(const struct lattice__source_context *context,
                                 const struct lattice__value *settings, void **state,
                                 uint64_t *period_ms, lattice_error *error)
{
    static const char *const keys[] = { "provider", "endpoint", "hold_before", "period",
                                        "timeout",  "program",  NULL };
    OWNED(lattice_free) struct cloud *cloud = lattice__calloc(1, sizeof(*cloud));
    if (!cloud)
        return lattice__fail_nomem(error);
    *cloud = (struct cloud){
        .faults = { context },
        .inquiry = { .program = "oci",
                     .limit_ms = USUAL_LIMIT_MS,
                     .cancel_fd = context->cancel_fd },
        .lead_ms = USUAL_LEAD_MS,
    };
    TRY(lattice__value_check_keys(settings, keys, error));
    if (settings)
        TRY(read_provider(cloud, settings, error));
    *period_ms = cloud->provider ? cloud->provider->usual_period_ms : DAY_MS;
    TRY(lattice__span_read(settings, "period", period_ms, error));
    TRY(lattice__span_read(settings, "timeout", &cloud->inquiry.limit_ms, error));
    TRY(lattice__span_read(settings, "hold_before", &cloud->lead_ms, error));
    TRY(lattice__value_to_text(lattice__value_get(settings, "program"), &cloud->inquiry.program,
                               error));
    *state = MOVE(cloud);
    return LATTICE_OK;
}

static lattice_status raise_notice(struct cloud *cloud, lattice_error *error)
{
    const struct lattice__cloud_notice *notice = &cloud->notice;
    char start[32] = "now", message[512];
    struct tm when;
    if (notice->start_ms && gmtime_r(&(time_t){ (time_t)(notice->start_ms / 1000) }, &when))
        strftime(start, sizeof(start), "%Y-%m-%dT%H:%M:%SZ", &when);
    lattice__text_format(message, sizeof(message), "%s plans %s from %s%s%s", cloud->provider->name,
                         notice->code, start, *notice->description ? ": " : "",
                         notice->description);
    bool is_near = lattice__wall_ms() + cloud->lead_ms >= notice->start_ms;
    const lattice_health_event event = {
        .agent = "csp-health-monitor",
        .component = cloud->provider->resource,
        .check = "CSPMaintenance",
        .message = message,
        .codes = (const char *[]){ notice->code },
        .code_count = 1,
        .entities =
            &(lattice_health_pair){ cloud->provider->resource, cloud->faults.context->node },
        .entity_count = 1,
        .metadata = &(lattice_health_pair){ "maintenance_start", start },
        .metadata_count = notice->start_ms != 0,
        .flags = is_near && !notice->spares_jobs ? LATTICE_HEALTH_FATAL : 0,
    };
    return lattice__faults_raise(&cloud->faults, &event, error);
}

/* Only a whole answer ends or puts off a notice. Without one, its time still comes. */
static lattice_status poll_cloud(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    struct cloud *cloud = state;
    struct lattice__inquiry *inquiry = &cloud->inquiry;
    (void)monotonic_ms;
    if (!cloud->provider) {
        lattice__faults_sweep(&cloud->faults);
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "the settings name no provider");
    }
    inquiry->count = 0;
    lattice_status status = inquiry->curl ? LATTICE_OK : lattice__curl_new(&inquiry->curl, error);
    if (status == LATTICE_OK)
        status = cloud->provider->ask(inquiry, error);
    bool is_worse =
        inquiry->count &&
        (!cloud->has_notice || cloud->notice.spares_jobs ||
         (!inquiry->first.spares_jobs && inquiry->first.start_ms < cloud->notice.start_ms));
    if (status == LATTICE_OK || is_worse) {
        cloud->has_notice = inquiry->count > 0;
        cloud->notice = inquiry->first;
    }
    if (cloud->has_notice)
        TRY(raise_notice(cloud, error));
    lattice__faults_sweep(&cloud->faults);
    return status;
}

/* A job should not wait for the provider, whose notice has held the node already. */
static bool takes_part(const void *state, lattice_health_occasion occasion)
{
    (void)state;
    return occasion != LATTICE_OCCASION_PREFLIGHT;
}

static void restate(void *state)
{
    const struct cloud *cloud = state;
    lattice__faults_restate(&cloud->faults);
    if (cloud->provider)
        lattice__source_note(cloud->faults.context, "notices", "%zu", cloud->inquiry.count);
}

#define NOTICE_LAYOUT "{s:s s:s s:I s:b}"

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    struct cloud *cloud = state;
    struct lattice__cloud_notice *notice = &cloud->notice;
    json_t *more;
    const char *code, *description;
    json_int_t start_ms;
    int spares_jobs;
    TRY(lattice__faults_restore(&cloud->faults, bytes, size, &more, error));
    cloud->has_notice = json_unpack(more, NOTICE_LAYOUT, "code", &code, "description", &description,
                                    "start_ms", &start_ms, "spares_jobs", &spares_jobs) == 0;
    if (cloud->has_notice) {
        *notice = (struct lattice__cloud_notice){ .start_ms = (uint64_t)start_ms,
                                                  .spares_jobs = spares_jobs };
        lattice__text_format(notice->code, sizeof(notice->code), "%s", code);
        lattice__text_format(notice->description, sizeof(notice->description), "%s", description);
    }
    json_decref(more);
    return LATTICE_OK;
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    const struct cloud *cloud = state;
    const struct lattice__cloud_notice *notice = &cloud->notice;
    json_t *more = cloud->has_notice
                       ? json_pack(NOTICE_LAYOUT, "code", notice->code, "description",
                                   notice->description, "start_ms", (json_int_t)notice->start_ms,
                                   "spares_jobs", notice->spares_jobs)
                       : NULL;
    bytes->failed |= cloud->has_notice && !more;
    lattice__faults_save(&cloud->faults, more, bytes);
}

static uint64_t get_patience_ms(const void *state)
{
    return LATTICE__MOST_INQUIRY_CALLS * ((const struct cloud *)state)->inquiry.limit_ms;
}

static void close_cloud(void *state)
{
    struct cloud *cloud = state;
    lattice__curl_free(cloud->inquiry.curl);
    lattice__faults_forget(&cloud->faults);
    lattice_free(cloud);
}

const struct lattice__source lattice__cloud_source = {
    .name = "cloud",
    .open = open_cloud,
    .restore = restore,
    .takes_part = takes_part,
    .get_patience_ms = get_patience_ms,
    .poll = poll_cloud,
    .save = save,
    .restate = restate,
    .close = close_cloud,
};
