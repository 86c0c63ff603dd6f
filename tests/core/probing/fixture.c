#include "fixture.h"

#include "base/error.h"

enum {
    MOST_RUNS = 40000,
    MOST_FINDINGS = 2000,
};

static const char *const uuids[] = { "GPU-0", "GPU-1", "GPU-2", "GPU-3", NULL };
static const lattice_device model = { LATTICE_DEVICE_CUDA, "", "H100", "sm_90", "root-0", 3 };

struct lattice__probing probing;
struct device devices[GPUS];
struct started started[MOST_RUNS];
size_t started_count, prepared_count, warning_count;
PB(ProbePlan) plan;
PB(GpuPlan) gpu_plans[GPUS];
PB(GpuReport) *reported[GPUS];
PB(Finding) *findings[MOST_FINDINGS];
size_t report_count, finding_count;

static struct lattice__arena arena;
static uint64_t prepared[LATTICE_PROBE_COUNT + 1][2];

static void prepare(struct lattice__probing *node, lattice_probe probe, uint64_t seed)
{
    (void)node;
    prepared[probe][1] = prepared[probe][0];
    prepared[probe][0] = seed;
    prepared_count++;
}

static bool is_released(struct lattice__probing *node, size_t gpu)
{
    return !devices[gpu].is_taken && devices[gpu].released_ms <= node->now_ms;
}

static lattice_status start(struct lattice__probing *node, size_t gpu,
                            const lattice_probe_request *request, lattice_error *error)
{
    struct device *device = &devices[gpu];
    if (device->is_running || started_count == MOST_RUNS ||
        (!request->probe && !is_released(node, gpu)))
        ck_abort_msg("run %zu must not start on GPU %zu", started_count, gpu);
    const uint64_t *seeds = prepared[request->probe];
    started[started_count++] =
        (struct started){ gpu, node->gpus[gpu].run,
                          request->seed == seeds[0] || request->seed == seeds[1] };
    if (device->refusal)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "%s", device->refusal);
    device->is_running = device->is_taken = true;
    device->end_ms = node->now_ms + device->run_ms;
    return LATTICE_OK;
}

static void cancel(struct lattice__probing *node, size_t gpu)
{
    (void)node;
    size_t last = started_count - 1;
    while (started[last].gpu != gpu)
        last--;
    started[last].was_cancelled = true;
    devices[gpu].is_running = false;
}

static void release(struct lattice__probing *node, size_t gpu)
{
    devices[gpu].is_taken = false;
    devices[gpu].released_ms = node->now_ms + devices[gpu].release_ms;
}

static void count_warning(lattice_log_level level, const char *message, void *userdata)
{
    (void)message, (void)userdata;
    warning_count += level == LATTICE_LOG_WARNING;
}

static void start_agent(void)
{
    static const struct lattice__probing_ops ops = { prepare, start, cancel, release, is_released };
    static const struct lattice__log log = { count_warning };
    probing = (struct lattice__probing){ &ops, &log, "h100", .random = probing.random + 1,
                                         .now_ms = probing.now_ms + 1 };
    assert_ok(lattice__probing_open(&probing, uuids, &last_error));
    for (size_t i = 0; i < GPUS; i++) {
        probing.gpus[i].device = &model;
        devices[i] = (struct device){ 5, 10, LATTICE_PROBE_PASSED };
    }
}

void open_node(void)
{
    static uint64_t periods_ms[LATTICE_PROBE_COUNT];
    static PB(GpuPlan) *list[GPUS];
    static PB(ProbeOrder) *orders[GPUS][8];
    plan = (PB(ProbePlan))PB_INIT(PROBE_PLAN);
    plan.enabled = plan.around_jobs = true;
    plan.periods_ms = periods_ms;
    while (plan.n_periods_ms < LATTICE_PROBE_COUNT)
        periods_ms[plan.n_periods_ms++] = MINUTES(1);
    plan.simulated_period_ms = SECONDS(2);
    plan.budget_millionths = 20000;
    plan.burst_runs_per_minute = 200;
    plan.gpus = list;
    for (size_t i = 0; i < GPUS; i++) {
        gpu_plans[i] = (PB(GpuPlan))PB_INIT(GPU_PLAN);
        gpu_plans[i].uuid = (char *)uuids[i];
        gpu_plans[i].state = PB_ENUM(TRUST_STATE, HEALTHY);
        gpu_plans[i].score = 0.97;
        gpu_plans[i].orders = orders[i];
        list[plan.n_gpus++] = &gpu_plans[i];
        reported[i] = NULL;
    }
    started_count = prepared_count = warning_count = report_count = finding_count = 0;
    start_agent();
}

static void stop_agent(void)
{
    LIST_FOR_EACH (visit, &probing.visits, struct lattice__visit, link)
        lattice__visit_free(&probing, visit);
    lattice__probing_close(&probing);
}

void close_node(void)
{
    stop_agent();
    lattice__arena_clear(&arena);
}

void restart_node(void)
{
    PB(StoredFindings) stored = lattice__probing_save(&probing, &arena);
    const PB(StoredFindings) *copy = lattice__message_copy(&arena, &stored);
    stop_agent();
    start_agent();
    lattice__probing_restore(&probing, copy);
}

static void step(void)
{
    lattice__probing_step(&probing);
    while (lattice__probing_get_report_ms(&probing) <= probing.now_ms) {
        PB(ProbeReport) report = lattice__probing_report(&probing, &arena);
        const PB(ProbeReport) *copy = lattice__message_copy(&arena, &report);
        assert_ok(lattice__message_check(copy, &last_error));
        report_count++;
        for (size_t i = 0; i < copy->n_gpus; i++) {
            reported[copy->gpus[i]->uuid[4] - '0'] = copy->gpus[i];
            for (size_t j = 0; j < copy->gpus[i]->n_findings && finding_count < MOST_FINDINGS; j++)
                findings[finding_count++] = copy->gpus[i]->findings[j];
        }
    }
}

static void finish_run(size_t gpu)
{
    struct device *device = &devices[gpu];
    bool is_wrong = device->outcome == LATTICE_PROBE_MISMATCH;
    lattice_unit_result units[] = { { 0, LATTICE_PROBE_PASSED },
                                    { 3, is_wrong ? device->outcome : LATTICE_PROBE_PASSED } };
    device->is_running = false;
    lattice__probing_on_result(
        &probing,
        &(lattice_probe_result){
            gpu, .outcome = device->outcome, .units = units, .unit_count = 2,
            .expected_unit_count = 3, .digest = 77,
            .duration_us = device->outcome == LATTICE_PROBE_TIMED_OUT ? 0 : device->run_ms * 1000,
            .readings = { LATTICE_READING_TEMPERATURE, 61 },
            .detail = device->outcome == LATTICE_PROBE_PASSED ? "" : "why" });
}

/* Moves to the next event, or to `end_ms`. */
static void advance(uint64_t end_ms)
{
    uint64_t next_ms = LESSER(probing.deadline_ms, lattice__probing_get_report_ms(&probing));
    for (size_t i = 0; i < GPUS; i++) {
        if (devices[i].is_running)
            next_ms = LESSER(next_ms, devices[i].end_ms);
        if (devices[i].released_ms > probing.now_ms)
            next_ms = LESSER(next_ms, devices[i].released_ms);
    }
    probing.now_ms = GREATER(LESSER(next_ms, end_ms), probing.now_ms + 1);
    probing.wall_ms = probing.now_ms + 1000000;
    for (size_t i = 0; i < GPUS; i++) {
        if (devices[i].is_running && devices[i].end_ms <= probing.now_ms)
            finish_run(i);
    }
    step();
}

void pass_time(uint64_t ms)
{
    uint64_t end_ms = probing.now_ms + ms;
    for (step(); probing.now_ms < end_ms;)
        advance(end_ms);
}

void send_plan(void)
{
    lattice__probing_on_plan(&probing, &plan);
    step();
}

void settle(void)
{
    for (size_t i = 0; i < LATTICE_PROBE_COUNT; i++)
        plan.periods_ms[i] = plan.simulated_period_ms = MINUTES(10000);
    send_plan();
    pass_time(SECONDS(20));
    started_count = prepared_count = report_count = 0;
}

PB(ProbeOrder) *add_order(size_t gpu, PB(Purpose) purpose, int probe, uint64_t seed, uint64_t runs)
{
    static uint64_t last_id;
    PB(ProbeOrder) *order = lattice__message_new(&arena, PB_TYPE(probe_order));
    order->id = ++last_id;
    order->purpose = purpose;
    order->probe = (PB(Probe))probe;
    order->seed = seed;
    order->runs = runs;
    return gpu_plans[gpu].orders[gpu_plans[gpu].n_orders++] = order;
}

size_t count_runs(int gpu, int purpose, int probe)
{
    size_t count = 0;
    for (const struct started *each = started; each < started + started_count; each++)
        count += (gpu == ANY || (int)each->gpu == gpu) &&
                 (purpose == ANY || (int)each->run.purpose == purpose) &&
                 (probe == ANY || (int)each->run.request.probe == probe);
    return count;
}

struct lattice__visit *arrive(size_t gpu_count, bool opts_out)
{
    PB(Launch) launch = PB_INIT(LAUNCH);
    launch.gpu_uuids = (char **)uuids;
    launch.n_gpu_uuids = gpu_count;
    launch.no_probes = opts_out;
    struct lattice__visit *visit = lattice__visit_new(&probing, &launch);
    if (visit)
        lattice__visit_begin(&probing, visit);
    return visit;
}

uint64_t await_phase(const struct lattice__visit *visit, enum lattice__visit_phase phase)
{
    uint64_t start_ms = probing.now_ms;
    for (step(); visit->phase != phase; advance(start_ms + MINUTES(1)))
        ck_assert_uint_lt(probing.now_ms, start_ms + MINUTES(1));
    return probing.now_ms - start_ms;
}

const PB(GpuCoverage) *coverage_of(struct lattice__visit *visit, size_t gpu)
{
    lattice__visit_end(&probing, visit);
    await_phase(visit, LATTICE__VISIT_OVER);
    return lattice__visit_describe(&probing, visit).gpus[gpu];
}

PB(ProbeTally) sum_of(PB(ProbeTally) *const *tallies, size_t count, PB(Purpose) purpose)
{
    PB(ProbeTally) sum = PB_INIT(PROBE_TALLY);
    for (size_t i = 0; i < count; i++) {
        if (tallies[i]->purpose != purpose)
            continue;
        sum.passed += tallies[i]->passed;
        sum.mismatched += tallies[i]->mismatched;
        sum.skipped += tallies[i]->skipped;
        sum.skip_reason = tallies[i]->skipped ? tallies[i]->skip_reason : sum.skip_reason;
    }
    return sum;
}
